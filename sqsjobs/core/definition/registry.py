"""The app's job classes, by the name on the wire. A message can only pick from these."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from collections.abc import Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from sqsjobs import settings
from sqsjobs.core.definition import options
from sqsjobs.core.definition.options import Options
from sqsjobs.errors import AppImportError, ConfigurationError, DefinitionError, SqsJobsError

if TYPE_CHECKING:
    from sqsjobs.core.job import Job

_classes: dict[str, type[Job]] = {}
_checked: dict[type[Job], tuple[object, Options]] = {}
_attributes = attrgetter(*Options._fields)
_defaults: dict[str, Any] = {}


def register(cls: type[Job]) -> None:
    """Check the class's options and, unless it is only a base, make its names known."""
    found = options_of(cls)
    if not is_runnable(cls):
        return
    for name in (name_of(cls), *found.former_names):
        rival = _classes.get(name, cls)
        if _origin(rival) != _origin(cls):
            raise DefinitionError(
                f"{_origin(rival)} and {_origin(cls)} both answer to the name {name!r}. "
                "Change job_name or former_names on one of them."
            )
        _classes[name] = cls


def find(name: str) -> type[Job] | None:
    return _classes.get(name)


def jobs() -> dict[str, type[Job]]:
    return {name: cls for name, cls in sorted(_classes.items()) if name == name_of(cls)}


def destinations() -> list[tuple[str, str]]:
    """Each connection and queue that the app's jobs name, the default first."""
    current = settings.current()
    named = [Options(), *map(options_of, jobs().values())]
    pairs = ((one.connection or current.connection, one.queue or current.queue) for one in named)
    return list(dict.fromkeys(pairs))


def queues() -> list[str]:
    """The app's queues on the default connection."""
    default = settings.current().connection
    return [queue for connection, queue in destinations() if connection == default]


def is_runnable(cls: type[Job]) -> bool:
    return not getattr(cls.handle, "is_placeholder", False)


def name_of(cls: type[Job]) -> str:
    return options_of(cls).job_name or ""


def options_of(cls: type[Job]) -> Options:
    """What the class says now, else the worker's flags, else the defaults."""
    attributes = _attributes(cls)
    if (known := _checked.get(cls)) is None or known[0] != attributes:
        try:
            declared = options.check(_declared(cls))
        except ValueError as error:
            raise DefinitionError(f"{cls.__name__}: {error}.") from None
        known = attributes, Options(job_name=_origin(cls))._replace(**_defaults | declared)
        _checked[cls] = known
    return known[1]


def set_defaults(defaults: Mapping[str, object]) -> None:
    """Options for classes that leave them unset: the worker's --tries, --backoff and --timeout."""
    _defaults.clear()
    _defaults.update(options.check(defaults))
    _checked.clear()


def load_app() -> None:
    """Import the modules in SQSJOBS_APP, and everything inside those that are packages."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    # An import may change the settings, and so name more of the app to load.
    loaded = None
    while loaded != _app_to_load():
        loaded = _app_to_load()
        if os.environ.get("DJANGO_SETTINGS_MODULE"):
            pkgutil.resolve_name("sqsjobs.contrib.django.discovery:load")()
        for name in settings.current().app:
            import_tree(name)
        settings.configure()


def _app_to_load() -> list[str]:
    return [os.environ.get("DJANGO_SETTINGS_MODULE", ""), *settings.current().app]


def import_tree(name: str) -> None:
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{name}.".startswith(f"{missing}."):
            raise ConfigurationError(
                f"There is no module {name!r} in {os.getcwd()} or on the Python path. "
                "Set SQSJOBS_APP (or --app) to the module that defines your jobs."
            ) from None
        if isinstance(error, SqsJobsError):
            raise
        raise AppImportError(f"Importing {name} failed. Mend the error above.") from error
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not settings.is_passed_over(inner.name):
            import_tree(f"{name}.{inner.name}")


def _declared(cls: type[Job]) -> dict[str, object]:
    declared: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        if base.__module__ != "sqsjobs.core.job":
            inherited = () if base is cls else ("job_name", "former_names")
            own = {name: value for name, value in vars(base).items() if name not in inherited}
            declared |= {name: own[name] for name in Options._fields if name in own}
    return declared


def _origin(cls: type[Job]) -> str:
    module = cls.__module__
    if module in ("__main__", "__mp_main__"):  # the worker will import the script by its name
        main = sys.modules[module]
        script = os.path.basename(getattr(main, "__file__", "main")).removesuffix(".py")
        module = main.__spec__.name if main.__spec__ else script
    return f"{module}.{cls.__qualname__}"
