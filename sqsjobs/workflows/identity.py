"""Names that every process derives alike, so that doing a thing twice comes to doing it once."""

import json
from hashlib import sha256
from typing import Any
from uuid import UUID

from sqsjobs.core.definition import registry
from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.message import codec
from sqsjobs.errors import DefinitionError


def derive(*parts: object) -> str:
    """An id, shaped like any other, from JSON values. It does not give them away."""
    digest = sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return str(UUID(bytes=digest[:16], version=4))


def key_text(key: object, what: str) -> str:
    """Refuses what might print differently in another process."""
    if not isinstance(key, str | int | UUID):
        raise DefinitionError(f"{what} is a {type(key).__name__}. Make it text, an int or a UUID.")
    return str(key)


def unique_key(job: JobBase) -> str:
    key, name = job.unique_key(), registry.name_of(type(job))
    return derive(name, _payload(job) if key is None else key_text(key, f"{name}.unique_key()"))


def as_written(job: JobBase) -> str:
    """From the fields that were given: a default, such as the time, may differ at each start."""
    given = {name: value for name, value in _payload(job).items() if name in job.model_fields_set}
    return derive(registry.name_of(type(job)), given)


def _payload(job: JobBase) -> Any:
    return _with_sets_sorted(codec.encode(job)[0], job)


def _with_sets_sorted(data: Any, value: Any) -> Any:
    """`data` is the JSON for `value`. A set's order differs from one process to the next."""
    if isinstance(data, dict):
        parts = value.values() if isinstance(value, dict) else [getattr(value, k, 0) for k in data]
        if len(parts) == len(data):
            return dict(zip(data, map(_with_sets_sorted, data.values(), parts), strict=True))
    if isinstance(data, list) and isinstance(value, list | tuple | set | frozenset):
        items = list(map(_with_sets_sorted, data, value)) if len(data) == len(value) else data
        return sorted(items, key=derive) if isinstance(value, set | frozenset) else items
    return data
