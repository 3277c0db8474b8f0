"""A job's options in their checked form, with durations in seconds.

`Options` is the one list of them: each field gives the option's name, its default and the function
that checks it. `JobBase` declares the same names with the looser types that users may write.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from sqsjobs._util.durations import seconds
from sqsjobs._util.queue_reference import queue_reference

LONGEST_TIMEOUT_S = 11 * 3600  # SQS ends a lease 12 hours after the receive.

Check = Callable[[object, str], Any]
"""Takes a value and its option's name. Returns the checked form, or raises ValueError."""


def _name(value: object, option: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 256:
        raise ValueError(f"{option} is {value!r}; give it a name of 1 to 256 characters")
    return value


def _count(least: int) -> Check:
    def check_count(value: object, option: str) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise ValueError(f"{option} is {value!r}; give it a whole number of {least} or more")
        return value

    return check_count


def _flag(value: object, option: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{option} is {value!r}; give it True or False")
    return value


def _positive_seconds(value: object, option: str) -> float:
    length = seconds(value, option)
    if not length:
        raise ValueError(f"{option} is 0; give it a longer time")
    return length


def _timeout(value: object, option: str) -> float:
    length = _positive_seconds(value, option)
    if length > LONGEST_TIMEOUT_S:
        raise ValueError(f"{option} is {value!r}; give it 11 hours or less, or split the job")
    return length


def _exception_type(value: object, option: str) -> type[BaseException]:
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        raise ValueError(f"{option} holds {value!r}; give it exception classes")
    return value


def _one_or_more(check_one: Check) -> Check:
    def check_all(value: object, option: str) -> tuple[Any, ...]:
        values = value if isinstance(value, list | tuple | range) else [value]
        return tuple(check_one(each, option) for each in values)

    return check_all


class Options(NamedTuple):
    """The options of one job class. The manual's reference page says what each means."""

    queue: Annotated[str | None, queue_reference] = None
    connection: Annotated[str | None, _name] = None
    delay: Annotated[float, seconds] = 0.0
    # None means that only `retry_for` limits the tries.
    tries: Annotated[int | None, _count(1)] = 1
    # An empty tuple means the default backoff, which doubles with each failure.
    backoff: Annotated[tuple[float, ...], _one_or_more(seconds)] = ()
    retry_for: Annotated[float | None, _positive_seconds] = None
    timeout: Annotated[float, _timeout] = 60.0
    fail_on: Annotated[tuple[type[BaseException], ...], _one_or_more(_exception_type)] = ()
    max_releases: Annotated[int, _count(0)] = 1000
    after_commit: Annotated[bool, _flag] = True
    job_name: Annotated[str | None, _name] = None
    former_names: Annotated[tuple[str, ...], _one_or_more(_name)] = ()
    unique_for: Annotated[float | None, _positive_seconds] = None
    debounce: Annotated[float | None, _positive_seconds] = None
    encrypted: Annotated[bool, _flag] = False
    delete_when_missing_models: Annotated[bool, _flag] = False


_CHECKS: dict[str, Check] = {
    option: annotation.__metadata__[0] for option, annotation in Options.__annotations__.items()
}
# For these, None could be read as "no limit", so it is refused. For the others it means "not set".
_NEVER_NONE = ("tries", "timeout", "max_releases")


def check(declared: Mapping[str, object]) -> dict[str, Any]:
    """Return the declared options in their checked form, or raise ValueError for a bad one."""
    checked = {
        option: _CHECKS[option](value, option)
        for option, value in declared.items()
        if value is not None or option in _NEVER_NONE
    }
    if "unique_for" in checked and "debounce" in checked:
        raise ValueError("unique_for keeps the first job and debounce the last; set only one")
    if "retry_for" in checked:
        checked.setdefault("tries", None)
    return checked
