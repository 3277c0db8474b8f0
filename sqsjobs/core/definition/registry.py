"""The app's job classes, by the name that messages use. A message can only pick from these."""

import os
import sys
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from sqsjobs import settings
from sqsjobs.core.definition import options
from sqsjobs.core.definition.base import JobBase, has_handle, is_built_in
from sqsjobs.core.definition.options import Options
from sqsjobs.errors import DefinitionError


class _CachedOptions(NamedTuple):
    attributes: object  # The class attributes that they were made from. A test may change these.
    options: Options


_classes: dict[str, type[JobBase]] = {}
_cached_options: dict[type[JobBase], _CachedOptions] = {}
_default_options: dict[str, Any] = {}
_option_attributes = attrgetter(*Options._fields)


def register(cls: type[JobBase]) -> None:
    """Check the class's options and, unless it is only a base, make its names known."""
    class_options = options_of(cls)
    if not has_handle(cls):
        return
    for name in (name_of(cls), *class_options.former_names):
        other = _classes.get(name, cls)
        if _qualified_name(other) != _qualified_name(cls):
            raise DefinitionError(
                f"{_qualified_name(other)} and {_qualified_name(cls)} both answer to the name "
                f"{name!r}. Change job_name or former_names on one of them."
            )
        _classes[name] = cls


def find(name: str) -> type[JobBase] | None:
    """Return the class with this name or former name, if there is one."""
    return _classes.get(name)


def jobs() -> dict[str, type[JobBase]]:
    """Return every class by its current name, in order of name."""
    return {name: cls for name, cls in sorted(_classes.items()) if name == name_of(cls)}


def destinations() -> list[tuple[str, str]]:
    """Return each pair of connection and queue that the app's jobs name, the default first."""
    current = settings.current()
    pairs = (
        (each.connection or current.connection, each.queue or current.queue)
        for each in [Options(), *map(options_of, jobs().values())]
    )
    return list(dict.fromkeys(pairs))


def queues() -> list[str]:
    """Return the queues that the app's jobs name on the default connection."""
    default = settings.current().connection
    return [queue for connection, queue in destinations() if connection == default]


def name_of(cls: type[JobBase]) -> str:
    """Return the name that the class's messages carry."""
    return options_of(cls).job_name or ""


def options_of(cls: type[JobBase]) -> Options:
    """Return the options: what the class says now, else the worker's flags, else the defaults."""
    attributes = _option_attributes(cls)
    cached = _cached_options.get(cls)
    if cached is None or cached.attributes != attributes:
        try:
            declared = options.check(_declared_options(cls))
        except ValueError as error:
            raise DefinitionError(f"{cls.__name__}: {error}.") from None
        checked = Options(job_name=_qualified_name(cls))._replace(**_default_options | declared)
        cached = _CachedOptions(attributes, checked)
        _cached_options[cls] = cached
    return cached.options


def options_by_name(name: str) -> Options:
    """Return the options of the class with this name, or the defaults if there is none here."""
    cls = find(name)
    return options_of(cls) if cls else Options()


def set_defaults(defaults: Mapping[str, object]) -> None:
    """Set options for classes that do not set them: the worker's --tries, --backoff, --timeout."""
    _default_options.clear()
    _default_options.update(options.check(defaults))
    _cached_options.clear()


def _declared_options(cls: type[JobBase]) -> dict[str, object]:
    """Return the options that the app's own classes set. A job's names are not inherited."""
    declared: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        if is_built_in(base):
            continue
        for option in vars(base).keys() & Options._fields:
            if base is cls or option not in ("job_name", "former_names"):
                declared[option] = vars(base)[option]
    return declared


def _qualified_name(cls: type[JobBase]) -> str:
    module = cls.__module__
    if module in ("__main__", "__mp_main__"):
        # A worker imports the script as a module, so the job is named after that module.
        main = sys.modules[module]
        script = os.path.basename(getattr(main, "__file__", "main")).removesuffix(".py")
        module = main.__spec__.name if main.__spec__ else script
    return f"{module}.{cls.__qualname__}"
