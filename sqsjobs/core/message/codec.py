"""Converting a job's fields to JSON and back.

A worker must get exactly the values that were dispatched. So `encode` decodes its own output and
compares that with the job, type by type and value by value. It tries pydantic's JSON first. If that
loses something, it tries a slower form in which bytes and non-finite floats are tagged, as in
`{"$bytes": BASE64}`. If both differ from the job, the dispatch is refused and the field is named.
"""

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
"""The context that pydantic passes to a field's serializer and validator.

A serializer may store values under "sqsjobs". The validator gets them when `encode` decodes its own
output, but not in the worker. `Ref` uses this to avoid a database query at dispatch.
"""

Unset = dict[str, list[str]]
"""For the path of each nested model, the fields that were left at their defaults.

This is sent with the job, so that `model_dump(exclude_unset=True)` works the same in the worker.
"""

UNSET = "$unset"
MAX_DEPTH = 64
_JSON_SCALARS = frozenset({str, int, bool, type(None)})
_DUMP_OPTIONS: dict[str, Any] = {"by_alias": False, "round_trip": True, "warnings": False}
_NUMBERS = (int, float, Decimal)
_ADVICE = "Declare its exact type, and keep validators idempotent and fields unexcluded."


def encode(job: J) -> tuple[Data, J]:
    """Return the job's fields as JSON values, and the job that a worker will decode from them.

    Raises:
        PayloadError: A field cannot be encoded, or would be different after decoding.
    """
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
    """Build a job from its fields as JSON values.

    Fields that the class does not have are ignored, since a newer or older deploy may send them.

    Raises:
        PayloadError: The values are not valid for the class.
    """
    fields = cls.__pydantic_fields__
    unset = None
    if not data.keys() <= fields.keys():
        unset = data.get(UNSET)
        allows_extra = cls.model_config.get("extra") == "allow"
        known = data.keys() - {UNSET} if allows_extra else fields
        data = {name: value for name, value in data.items() if name in known}
    text = to_json(data)
    has_tags = b'{"$bytes":' in text or b'{"$float":' in text
    validator = cls.__pydantic_validator__
    options: dict[str, Any] = {
        "by_alias": False,
        "by_name": True,
        "context": context or {"sqsjobs": {}},
    }
    job: J
    try:
        if has_tags:
            job = validator.validate_python(_untag(data), strict=False, **options)
        else:
            job = validator.validate_json(text, **options)
    except ValidationError as error:
        raise PayloadError(explain(error)) from None
    if isinstance(unset, dict):
        _mark_unset(job, "", unset)
    return job


def _mark_unset(value: Any, path: str, unset: Unset) -> None:
    """Tell each nested model which of its fields were left at their defaults."""
    names = unset.get(path)
    if isinstance(value, BaseModel) and isinstance(names, list):
        value.model_fields_set.difference_update(map(str, names))
    for key, part in (_children(value) or {}).items():
        if type(part) not in _JSON_SCALARS:
            _mark_unset(part, f"{path}.{key}" if path else key, unset)


def _dump_plainly(job: BaseModel, context: Context) -> Data:
    return job.model_dump(mode="json", context=context, **_DUMP_OPTIONS)


def _dump_exactly(job: BaseModel, context: Context) -> Data:
    """Dump in a form that keeps what pydantic's JSON loses: secrets, binary data and infinities."""
    # Depth is checked first, because pydantic's own error would not name the field.
    for name, value in job:
        _check_depth(value, name, 1)
    fields = job.model_dump(context=context, **_DUMP_OPTIONS)
    return {name: _tag(value, name) for name, value in fields.items()}


def _tag(value: Any, path: str) -> Any:
    """Convert a value to JSON values, with a tag for each one that JSON cannot hold."""
    if hasattr(value, "get_secret_value"):
        return _tag(value.get_secret_value(), path)
    if isinstance(value, BaseModel):
        return _tag(value.model_dump(**_DUMP_OPTIONS), path)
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
    """Replace the tags that `_tag` made with the values that they stand for."""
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


def _children(value: Any) -> dict[Any, Any] | None:
    """Return a container's contents by field, key or index, or None if it is not a container."""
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
    for part in (_children(value) or {}).values():
        _check_depth(part, field, depth + 1)


def _compare(sent: Any, back: Any, path: str, depth: int, unset: Unset) -> None:
    """Raise PayloadError, naming the path, unless the two are the same in type and value.

    JSON does not show which fields of a nested model were left at their defaults, so this also
    records those in `unset`.
    """
    if sent is back:
        return
    if type(sent) is not type(back):
        # A default is not validated, so `price: float = 0` is sent as an int.
        if type(sent) in _NUMBERS and type(back) in _NUMBERS and sent == back:
            return
        kinds = f"{type(sent).__name__} and would come back as {type(back).__name__}"
        raise PayloadError(f"{path} is sent as {kinds}. {_ADVICE}")
    sent_children = _children(sent)
    decoded_children = _children(back)
    if sent_children is None or decoded_children is None:
        if not _is_same_value(sent, back):
            raise PayloadError(f"{path} would come back with another value. {_ADVICE}")
        return
    if depth >= MAX_DEPTH:
        raise PayloadError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.")
    if sent_children.keys() != decoded_children.keys():
        raise PayloadError(f"{path} would come back with other keys or items. {_ADVICE}")
    if depth > 0 and isinstance(sent, BaseModel):
        not_given = back.model_fields_set - sent.model_fields_set
        if not_given:
            back.model_fields_set.difference_update(not_given)
            unset[path] = sorted(not_given)
    for key, part in sent_children.items():
        other = decoded_children[key]
        if not (type(part) in _JSON_SCALARS and type(part) is type(other) and part == other):
            _compare(part, other, f"{path}.{key}" if path else key, depth + 1, unset)


def _is_same_value(sent: Any, back: Any) -> bool:
    if isinstance(sent, datetime) and sent.tzinfo and back.tzinfo:
        # In the hour that repeats when the clocks go back, == is false between two time zones.
        return bool(sent.timestamp() == back.timestamp())
    if sent == back:
        return True
    # NaN is the only value that is not equal to itself.
    return bool(sent != sent and back != back)
