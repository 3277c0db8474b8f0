"""A job's options, checked and in seconds."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sqsjobs._util.durations import seconds
from sqsjobs._util.queue_reference import queue_reference

LONGEST_TIMEOUT = 11 * 3600  # SQS ends a lease 12 hours after the receive


class Options(NamedTuple):
    queue: str | None = None
    connection: str | None = None
    delay: float = 0.0
    tries: int | None = 1  # None: only `retry_for` limits them
    backoff: tuple[float, ...] = ()  # empty: doubling
    retry_for: float | None = None
    timeout: float = 60.0
    fail_on: tuple[type[BaseException], ...] = ()
    max_releases: int = 1000
    after_commit: bool = True
    job_name: str | None = None
    former_names: tuple[str, ...] = ()
    unique_for: float | None = None
    debounce: float | None = None
    encrypted: bool = False
    delete_when_missing_models: bool = False


def check(declared: Mapping[str, object]) -> dict[str, Any]:
    """The declared options in their plain form. Raises ValueError for the first bad one."""
    checked = {
        name: _CHECKS[name](value, name)
        for name, value in declared.items()
        if value is not None or name in ("tries", "timeout", "max_releases")
    }
    if "unique_for" in checked and "debounce" in checked:
        raise ValueError("unique_for keeps the first job and debounce the last; set only one")
    if "retry_for" in checked:
        checked.setdefault("tries", None)
    return checked


def _name(value: object, name: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 256:
        raise ValueError(f"{name} is {value!r}; give it a name of 1 to 256 characters")
    return value


def _count(least: int) -> Callable[[object, str], int]:
    def read(value: object, name: str) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise ValueError(f"{name} is {value!r}; give it a whole number of {least} or more")
        return value

    return read


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} is {value!r}; give it True or False")
    return value


def _span(value: object, name: str) -> float:
    if not (length := seconds(value, name)):
        raise ValueError(f"{name} is 0; give it a longer time")
    return length


def _timeout(value: object, name: str) -> float:
    if (length := _span(value, name)) > LONGEST_TIMEOUT:
        raise ValueError(f"{name} is {value!r}; give it 11 hours or less, or split the job")
    return length


def _exception_type(value: object, name: str) -> type[BaseException]:
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        raise ValueError(f"{name} holds {value!r}; give it exception classes")
    return value


def _each(read: Callable[[object, str], Any]) -> Callable[[object, str], tuple[Any, ...]]:
    def read_all(value: object, name: str) -> tuple[Any, ...]:
        values = value if isinstance(value, list | tuple | range) else [value]
        return tuple(read(one, name) for one in values)

    return read_all


_CHECKS: dict[str, Callable[[object, str], Any]] = {
    "queue": queue_reference,
    "connection": _name,
    "delay": seconds,
    "tries": _count(1),
    "backoff": _each(seconds),
    "retry_for": _span,
    "timeout": _timeout,
    "fail_on": _each(_exception_type),
    "max_releases": _count(0),
    "after_commit": _flag,
    "job_name": _name,
    "former_names": _each(_name),
    "unique_for": _span,
    "debounce": _span,
    "encrypted": _flag,
    "delete_when_missing_models": _flag,
}
