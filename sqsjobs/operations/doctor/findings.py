"""What the doctor reports."""

import json
import shlex
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sqsjobs.errors import SqsJobsError

Status = Literal["ok", "problem", "advice", "unchecked"]


class Fault(NamedTuple):
    problem: str
    fix: str
    status: Status = "problem"


class Finding(NamedTuple):
    status: Status
    kind: str
    name: str
    problem: str = ""
    fix: str = ""


def examined(kind: str, name: str, faults: Iterable[Fault]) -> list[Finding]:
    """The faults of one thing, or that it has none."""
    found = [
        Finding(status, kind, name, problem, fix)
        for problem, fix, status in until_error(faults, "problem")
    ]
    return found or [Finding("ok", kind, name)]


def until_error(faults: Iterable[Fault], status: Status) -> Iterator[Fault]:
    """An error on the way is one more fault."""
    try:
        yield from faults
    except SqsJobsError as error:
        yield fault_of(error, status)


def fault_of(error: SqsJobsError, status: Status) -> Fault:
    """Our errors give the cause and then, where there is one, the fix."""
    cause, _, fix = " ".join(str(error).split()).partition(". ")
    return Fault(f"{cause}." if fix else cause, fix, status)


def run_aws(command: str, region: str | None, **options: object) -> str:
    """The fix that is a command of the AWS CLI."""
    words = ["aws", *command.split()]
    for name, value in (options | ({"region": region} if region else {})).items():
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        words += [f"--{name.replace('_', '-')}", text]
    return f"Run: {shlex.join(words)}"
