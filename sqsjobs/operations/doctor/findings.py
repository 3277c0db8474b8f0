"""What the doctor reports."""

import json
import shlex
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sqsjobs.errors import SqsJobsError

Status = Literal["ok", "problem", "advice", "unchecked"]


class Fault(NamedTuple):
    """Something that one check found wrong, and how to mend it."""

    problem: str
    fix: str
    status: Status = "problem"


class Finding(NamedTuple):
    """One line of the report: a fault of the named queue, store, bucket or function, or "ok"."""

    status: Status
    kind: str
    name: str
    problem: str = ""
    fix: str = ""


def examined(kind: str, name: str, faults: Iterable[Fault]) -> list[Finding]:
    """Return a finding for each fault of one thing, or a single "ok" if it has none."""
    found = [
        Finding(status, kind, name, problem, fix)
        for problem, fix, status in until_error(faults, "problem")
    ]
    return found or [Finding("ok", kind, name)]


def until_error(faults: Iterable[Fault], status: Status) -> Iterator[Fault]:
    """Yield the faults. If looking for them raises, yield that error as a last fault."""
    try:
        yield from faults
    except SqsJobsError as error:
        yield fault_of(error, status)


def fault_of(error: SqsJobsError, status: Status) -> Fault:
    """Split an error into a fault and its fix. Our errors give the cause in the first sentence."""
    cause, _, fix = " ".join(str(error).split()).partition(". ")
    return Fault(f"{cause}." if fix else cause, fix, status)


def aws_command_fix(command: str, region: str | None, **options: object) -> str:
    """Return a fix that tells the user which command of the AWS CLI to run. Nothing is run."""
    words = ["aws", *command.split()]
    for name, value in (options | ({"region": region} if region else {})).items():
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        words += [f"--{name.replace('_', '-')}", text]
    return f"Run: {shlex.join(words)}"
