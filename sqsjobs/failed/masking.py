"""A failed job's payload with its secrets masked, for showing to people.

In a message a secret is ordinary text, and annotations can hide its type behind aliases and
strings. So the job is built as a worker would build it, and its values are examined. What is shown
is made from those values and never copied from the message, which may hold more than the class
knows. A field is shown only if every value in it is of a kind that is known to hide nothing.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from sqsjobs.core.definition import registry
from sqsjobs.core.message import codec

MASK = "**********"


class _MayBeSecret(Exception):
    """The value is a secret, or is an object that could hold one."""


def masked(job_name: str, data: Mapping[str, Any]) -> dict[str, Any]:
    """The payload as JSON values, with `MASK` for each field that may hold a secret."""
    shown: dict[str, Any] = {name: MASK for name in data if name != codec.UNSET}
    job_class = registry.find(job_name)
    if job_class is None:
        return shown
    # Validators and serializers are the app's code and may raise anything. Their errors are not
    # reported, because the text could quote a secret.
    try:
        job = codec.decode(job_class, dict(data), {"sqsjobs": {"keep_keys": True}})
    except Exception:
        return shown
    for name in shown.keys() & job_class.model_fields.keys():
        try:
            shown[name] = _as_json(getattr(job, name))
        except Exception:
            shown[name] = MASK
    return shown


def _as_json(value: Any) -> Any:
    """Raises an error if any part of the value is a secret or cannot be examined."""
    if hasattr(value, "get_secret_value"):
        raise _MayBeSecret
    if isinstance(value, Enum):
        return _as_json(value.value)
    if isinstance(value, RootModel):
        return _as_json(value.root)
    if isinstance(value, BaseModel):
        fields = {name: getattr(value, name) for name in type(value).model_fields}
        return _as_json(fields | (value.model_extra or {}))
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: _as_json(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(_as_json(key)): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_as_json(item) for item in value]
    return _single_value_as_json(value)


def _single_value_as_json(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    plain = to_jsonable_python(value)  # This raises for a type that pydantic does not know.
    if isinstance(plain, list | dict):
        raise _MayBeSecret
    return plain
