"""A job's fields to JSON and back. What would come back different is refused at dispatch."""

from __future__ import annotations

import dataclasses
import math
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json, to_jsonable_python

from sqsjobs.core.message.envelope import explain
from sqsjobs.errors import PayloadError

J = TypeVar("J", bound=BaseModel)
Data = dict[str, Any]
Context = dict[str, dict[Any, Any]]
"""pydantic's context. Under "sqsjobs" a field type may leave notes for itself while it is dumped;
it finds them when the dump is read back at dispatch, and finds none in the worker."""

Unset = dict[str, list[str]]
"""By the path of each nested model, the fields that it was not given. `exclude_unset` needs it."""

UNSET = "$unset"
MAX_DEPTH = 64
_PLAIN = frozenset({str, int, bool, type(None)})
_FAITHFULLY: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}
_NUMBERS = (int, float, Decimal)
_ADVICE = "Declare its exact type, and keep validators idempotent and fields unexcluded."


def encode(job: J) -> tuple[Data, J]:
    """The job's fields as JSON values, and the job that they read back as."""
    problem: object = None
    for dump in (_dump_plainly, _dump_exactly):
        try:
            context: Context = {"sqsjobs": {}}
            data = dump(job, context)
            copy = decode(type(job), data, context)
            unset: Unset = {}
            _compare(job, copy, "", 0, unset)
            return (data | {UNSET: unset} if unset else data), copy
        except (ValueError, TypeError, RecursionError) as error:
            problem = error
    raise PayloadError(f"{type(job).__name__} cannot be dispatched: {problem}")


def decode(cls: type[J], data: Data, context: Context | None = None) -> J:
    """Fields that the class does not know are left out: a newer or older deploy sent them."""
    fields, unset = cls.__pydantic_fields__, None
    if not data.keys() <= fields.keys():
        known = data.keys() - {UNSET} if cls.model_config.get("extra") == "allow" else fields
        data, unset = {name: data[name] for name in data if name in known}, data.get(UNSET)
    text = to_json(data)
    validator = cls.__pydantic_validator__
    job: J
    how: dict[str, Any] = {
        "by_alias": False,
        "by_name": True,
        "context": context or {"sqsjobs": {}},
    }
    try:
        if b'{"$bytes":' in text or b'{"$float":' in text:
            job = validator.validate_python(_untag(data), strict=False, **how)
        else:
            job = validator.validate_json(text, **how)
    except ValidationError as error:
        raise PayloadError(explain(error)) from None
    if isinstance(unset, dict):
        _mark_unset(job, "", unset)
    return job


def _mark_unset(value: Any, path: str, unset: Unset) -> None:
    if isinstance(value, BaseModel) and isinstance(names := unset.get(path), list):
        value.model_fields_set.difference_update(map(str, names))
    for key, part in (_parts(value) or {}).items():
        if type(part) not in _PLAIN:
            _mark_unset(part, f"{path}.{key}" if path else key, unset)


def _dump_plainly(job: BaseModel, context: Context) -> Data:
    return job.model_dump(mode="json", context=context, **_FAITHFULLY)


def _dump_exactly(job: BaseModel, context: Context) -> Data:
    """For what pydantic's JSON loses: secrets, bytes that are not text, and infinities."""
    for name, value in job:  # first, so that a value too deep for pydantic is named
        _check_depth(value, name, 1)
    fields = job.model_dump(context=context, **_FAITHFULLY)
    return {name: _tag(value, name) for name, value in fields.items()}


def _tag(value: Any, path: str) -> Any:
    if hasattr(value, "get_secret_value"):
        return _tag(value.get_secret_value(), path)
    if isinstance(value, BaseModel):
        return _tag(value.model_dump(**_FAITHFULLY), path)
    if isinstance(value, bytes | bytearray):
        return {"$bytes": b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_tag(item, path) for item in value]
    if isinstance(value, Iterator):
        raise PayloadError(f"{path} is an iterator. Make it a list.")
    if isinstance(value, dict):
        value = {key: _tag(item, path) for key, item in value.items()}
    try:
        plain = to_jsonable_python(value, fallback=str)
        to_json(plain)
    except ValueError:
        raise PayloadError(f"{path} holds text that is not valid Unicode. Use bytes.") from None
    return plain


def _untag(value: Any) -> Any:
    match value:
        case {"$bytes": str(text)} if len(value) == 1:
            return b64decode(text)
        case {"$float": "inf" | "-inf" | "nan" as text} if len(value) == 1:
            return float(text)
        case dict():
            return {key: _untag(item) for key, item in value.items()}
        case list():
            return [_untag(item) for item in value]
    return value


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by field, key or index. None for a single value."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        fields = type(value).__pydantic_fields__
        return {name: getattr(value, name, None) for name in fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "get_secret_value"):
        return {"secret": value.get_secret_value()}
    return None


def _check_depth(value: Any, field: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise PayloadError(f"{field} is nested more than {MAX_DEPTH} deep. Flatten it.")
    for part in (_parts(value) or {}).values():
        _check_depth(part, field, depth + 1)


def _compare(sent: Any, back: Any, path: str, depth: int, unset: Unset) -> None:
    """Raise PayloadError, naming the path, unless the two are the same in type and value.

    Which fields a nested model was given does not show in JSON, so that is noted in `unset`.
    """
    if sent is back:
        return
    if type(sent) is not type(back):
        # A default is not validated, so `price: float = 0` is sent as an int.
        if type(sent) in _NUMBERS and type(back) in _NUMBERS and sent == back:
            return
        kinds = f"{type(sent).__name__} and would come back as {type(back).__name__}"
        raise PayloadError(f"{path} is sent as {kinds}. {_ADVICE}")
    ours, theirs = _parts(sent), _parts(back)
    if ours is None or theirs is None:
        if not _same(sent, back):
            raise PayloadError(f"{path} would come back with another value. {_ADVICE}")
        return
    if depth >= MAX_DEPTH:
        raise PayloadError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.")
    if ours.keys() != theirs.keys():
        raise PayloadError(f"{path} would come back with other keys or items. {_ADVICE}")
    is_nested_model = depth and isinstance(sent, BaseModel)
    if is_nested_model and (not_given := back.model_fields_set - sent.model_fields_set):
        back.model_fields_set.difference_update(not_given)
        unset[path] = sorted(not_given)
    for key, part in ours.items():
        other = theirs[key]
        if not (type(part) in _PLAIN and type(part) is type(other) and part == other):
            _compare(part, other, f"{path}.{key}" if path else key, depth + 1, unset)


def _same(sent: Any, back: Any) -> bool:
    if isinstance(sent, datetime) and sent.tzinfo and back.tzinfo:
        return bool(sent.timestamp() == back.timestamp())  # == is false in a repeated hour
    return bool(sent == back or (sent != sent and back != back))  # NaN is not equal to itself
