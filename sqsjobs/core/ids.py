"""Ids that every process derives in the same way, so that work done twice is recognised.

Store keys and the ids of queued jobs depend on these, so their results are a stored format.
"""

import json
from hashlib import sha256
from typing import Any
from uuid import UUID

from sqsjobs.core.definition import registry
from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.message import codec
from sqsjobs.errors import DefinitionError

UserKey = str | int | UUID
"""What a user may give as a key. Other values might print differently in another process."""


def derive(*parts: object) -> str:
    """Hash JSON values into an id that has the shape of a UUID and does not reveal them."""
    digest = sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return str(UUID(bytes=digest[:16], version=4))


def key_text(key: object, what: str) -> str:
    """Return a user's key as text, or raise a DefinitionError that begins with `what`."""
    if not isinstance(key, UserKey):
        raise DefinitionError(f"{what} is a {type(key).__name__}. Make it text, an int or a UUID.")
    return str(key)


def unique_key(job: JobBase) -> str:
    """Return the id by which `unique_for` and `debounce` compare jobs."""
    name = registry.name_of(type(job))
    key = job.unique_key()
    if key is None:
        return derive(name, _payload(job))
    return derive(name, key_text(key, f"{name}.unique_key()"))


def fingerprint(job: JobBase) -> str:
    """Return an id that is the same each time that the code which built this job runs.

    Only the fields that were given count, since a default such as the time may differ.
    """
    given = {name: value for name, value in _payload(job).items() if name in job.model_fields_set}
    return derive(registry.name_of(type(job)), given)


def _payload(job: JobBase) -> Any:
    data, _ = codec.encode(job)
    return _with_sets_sorted(data, job)


def _with_sets_sorted(data: Any, value: Any) -> Any:
    """Sort the lists in `data` that are sets in `value`, as their order varies by process."""
    if isinstance(data, dict):
        if isinstance(value, dict):
            parts = list(value.values())
        else:
            parts = [getattr(value, name, None) for name in data]
        if len(parts) == len(data):
            return dict(zip(data, map(_with_sets_sorted, data.values(), parts), strict=True))
    if isinstance(data, list) and isinstance(value, list | tuple | set | frozenset):
        items = list(map(_with_sets_sorted, data, value)) if len(data) == len(value) else data
        return sorted(items, key=derive) if isinstance(value, set | frozenset) else items
    return data
