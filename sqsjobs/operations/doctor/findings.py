"""What the doctor reports."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sqsjobs.errors import SqsJobsError


class Fault(NamedTuple):
    problem: str
    fix: str


class Finding(NamedTuple):
    status: Literal["ok", "problem", "unchecked"]
    kind: str
    name: str
    problem: str = ""
    fix: str = ""


def examined(kind: str, name: str, faults: Iterable[Fault]) -> Iterator[Finding]:
    """The faults of one thing, or that it has none. An error on the way is one more."""
    found = []
    try:
        for fault in faults:
            found.append(Finding("problem", kind, name, *fault))
    except SqsJobsError as error:
        found.append(Finding("problem", kind, name, *fault_of(error)))
    yield from found or [Finding("ok", kind, name)]


def fault_of(error: SqsJobsError) -> Fault:
    """Our errors give the cause and then, where there is one, the fix."""
    cause, _, fix = str(error).partition(". ")
    return Fault(f"{cause}." if fix else cause, fix)
