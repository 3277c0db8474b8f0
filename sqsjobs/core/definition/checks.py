"""Checking a job class as it is defined, so that a mistake shows at import and not in a worker."""

import inspect
import warnings
from typing import Any

from pydantic import BaseModel, PydanticUserError

from sqsjobs.core.definition import registry
from sqsjobs.core.definition.base import is_built_in
from sqsjobs.core.definition.options import Options
from sqsjobs.errors import DefinitionError

# Option names from Laravel, Celery and Dramatiq, each with our name for the same thing.
_FOREIGN_NAMES = {
    "countdown": "delay",
    "max_attempts": "tries",
    "max_retries": "tries",
    "max_tries": "tries",
    "queue_name": "queue",
    "retries": "tries",
    "retry_until": "retry_for",
    "time_limit": "timeout",
}

# The methods that a job may override, and what each is called with.
_OVERRIDABLE_METHODS = {
    "handle": ("self",),
    "failed": ("self", "error"),
    "middleware": ("self",),
    "unique_key": ("self",),
    "group_key": ("self",),
}
_USE_FIELDS = "Declare what the job needs as fields, as in `order_id: int`."


class JobClass(type(BaseModel)):  # type: ignore[misc]
    """The metaclass of `Job`. It checks each subclass, and adds it to the registry."""

    def __new__(
        mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **keywords: Any
    ) -> Any:
        if namespace.get("__module__") == "sqsjobs.core.job":
            return super().__new__(mcs, name, bases, namespace, **keywords)
        for option in keywords.keys() & Options._fields:
            raise DefinitionError(f"{name}: set {option} in the class body, as `{option} = ...`.")
        _refuse_wrong_methods(name, namespace)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Field name .* shadows an attribute")
            try:
                cls = super().__new__(mcs, name, bases, namespace, **keywords)
            except PydanticUserError as error:
                if error.code == "model-field-missing-annotation":
                    _refuse_stray_attribute(name, namespace, str(error))
                raise
        _refuse_misspelt_options(cls)
        _refuse_colliding_fields(cls)
        if inspect.isgeneratorfunction(cls.handle) or inspect.isasyncgenfunction(cls.handle):
            raise DefinitionError(f"{name}.handle() yields, so it would never run. Remove yield.")
        registry.register(cls)
        return cls

    def __setattr__(cls, name: str, value: object) -> None:
        if name == "__dataclass_params__":
            raise DefinitionError(f"{cls.__name__} is a pydantic model already. Remove @dataclass.")
        super().__setattr__(name, value)


def _refuse_wrong_methods(name: str, namespace: dict[str, Any]) -> None:
    for method, arguments in _OVERRIDABLE_METHODS.items():
        given = namespace.get(method)
        if isinstance(given, str | int | list | tuple) or not _takes(given, len(arguments)):
            text = f"{name}.{method} must be written `def {method}({', '.join(arguments)})`."
            raise DefinitionError(f"{text} {_USE_FIELDS}" if method == "handle" else text)
    init = namespace.get("__init__")
    if inspect.isfunction(init) and "__init__" not in inspect.unwrap(init).__code__.co_names:
        raise DefinitionError(f"{name}.__init__ does not call super(). Remove it. {_USE_FIELDS}")


def _takes(function: object, count: int) -> bool:
    """Whether the function can be called with exactly this many positional arguments."""
    # inspect.signature would see through decorators, and from Python 3.14 it evaluates annotations.
    if not inspect.isfunction(function):
        return True
    code = function.__code__
    most = count if code.co_flags & inspect.CO_VARARGS else code.co_argcount
    least = code.co_argcount - len(function.__defaults__ or ())
    return least <= count <= most and code.co_kwonlyargcount == len(function.__kwdefaults__ or ())


def _refuse_misspelt_options(cls: Any) -> None:
    # pydantic accepts any ClassVar. A class may have constants, so only near misses are refused.
    for attribute in sorted(cls.__class_vars__ & vars(cls).keys() - set(Options._fields)):
        meant = _nearest_option(attribute)
        if meant and meant[0] == attribute[0] and abs(len(meant) - len(attribute)) < 2:
            raise DefinitionError(f"{cls.__name__}.{attribute} is no option. Did you mean {meant}?")


def _refuse_stray_attribute(name: str, namespace: dict[str, Any], complaint: str) -> None:
    for attribute in namespace:
        if f"`{attribute} = " in complaint:
            meant = _nearest_option(attribute)
            raise DefinitionError(
                f"{name}.{attribute} is no option. "
                + (f"Did you mean {meant}? " if meant else "")
                + "A field needs a type, and a constant needs ClassVar."
            ) from None


def _refuse_colliding_fields(cls: Any) -> None:
    our_names = {name for base in cls.__mro__ if is_built_in(base) for name in vars(base)}
    for field in cls.model_fields:
        if field in Options._fields:
            raise DefinitionError(
                f"{cls.__name__}.{field} is an option, but its annotation makes it a field. "
                f"Write `{field} = ...` with no type, or give the field another name."
            )
        if field in our_names:
            raise DefinitionError(
                f"The field {cls.__name__}.{field} would hide Job.{field}. Give it another name."
            )


def _nearest_option(attribute: str) -> str | None:
    from difflib import get_close_matches

    near = get_close_matches(attribute.lower(), Options._fields, n=1, cutoff=0.65)
    return _FOREIGN_NAMES.get(attribute) or next(iter(near), None)


def advice_for_non_job(given: object) -> str:
    """Return a sentence for an error about something that was given in place of a job."""
    if isinstance(given, type):
        return f"Give an instance, as in {given.__name__}(...), and not the class."
    if callable(given):
        return "A function cannot be queued: put it in a job's handle()."
    return f"This is a {type(given).__name__}."
