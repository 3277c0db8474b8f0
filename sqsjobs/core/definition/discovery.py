"""Importing the app, which defines its job classes and so fills the registry."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from sqsjobs import settings
from sqsjobs.errors import AppImportError, ConfigurationError, SqsJobsError

framework_loaders: list[Callable[[], None]] = []
"""Functions that set up a web framework, if the app uses it, before the app is imported."""


def load_app(extra_modules: Sequence[str] = ()) -> None:
    """Import the modules in SQSJOBS_APP, and everything inside those that are packages."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    for name in extra_modules:
        importlib.import_module(name)
    # An import may change the settings or the environment, and so name more of the app to load.
    loaded = None
    while loaded != settings.current().app:
        _load_frameworks()
        loaded = settings.current().app
        for name in loaded:
            import_tree(name)
        _load_frameworks()
        settings.configure()


def _load_frameworks() -> None:
    for load_framework in framework_loaders:
        load_framework()


def import_tree(name: str) -> list[ModuleType]:
    """Import a module and, if it is a package, the modules inside it. Return them all."""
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
    modules = [module]
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not settings.is_passed_over(inner.name):
            modules += import_tree(f"{name}.{inner.name}")
    return modules
