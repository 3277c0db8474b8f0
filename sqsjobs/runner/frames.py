"""The messages between a job process and its parent, and how they cross the socket.

They are called frames, to tell them from a queue's messages. A `ticket` stands for one job in one
process: a job that is given out again gets a new ticket.
"""

import marshal
import socket
import struct
from typing import Any, Literal, NamedTuple, get_args, get_type_hints

from sqsjobs.connections.base import Message
from sqsjobs.core.execute.runtime_hooks import PreviousRun, Report, RunState
from sqsjobs.core.execute.settlement import NextMessage, Settlement
from sqsjobs.core.message.envelope import Checkpoint
from sqsjobs.errors import JobCrashed, JobTimeout
from sqsjobs.settings import CommandLine


class Charge(NamedTuple):
    """A timeout or a crash that is a job's own fault, and that costs it a try."""

    kind: Literal["timeout", "crash"]
    text: str
    traceback: str  # Where the job was when it was stopped, if that is known.
    seconds: float


def previous_run(state: RunState, charge: Charge | None) -> PreviousRun:
    """Return what the core is to be told of a job's time in a process that has died."""
    if charge is None:
        return PreviousRun(state)
    error = JobTimeout(charge.text) if charge.kind == "timeout" else JobCrashed(charge.text)
    if charge.traceback:
        error.add_note(f"It was stopped here:\n{charge.traceback}")
    return PreviousRun(state, error, charge.seconds)


# Frames from the parent to the child.


class LoadApp(NamedTuple):
    """Import the app. This is the first frame for a new interpreter. A fork has the app already."""

    command_line: CommandLine
    default_options: dict[str, Any]
    log_format: Literal["json", "terminal", "lambda"]
    modules: list[str]  # To import besides SQSJOBS_APP.
    configured: dict[str, Any]  # What `configure()` had set in the parent.


class Begin(NamedTuple):
    """Get ready to run jobs."""

    grace: float
    max_memory: int


class Run(NamedTuple):
    """Take this message through the core, when a thread is free."""

    ticket: int
    message: Message
    threads: int  # How many jobs may run at once. With 1 the job runs on the main thread.
    start_by: float | None  # After this time on the monotonic clock it must not be started.
    state: RunState | None
    charge: Charge | None


class Recall(NamedTuple):
    """Return the jobs that have not started."""


class Interrupt(NamedTuple):
    """Raise an error inside this job."""

    ticket: int
    timeout_text: str | None  # The text of its JobTimeout. None if the job is not at fault.
    may_extend: bool  # Whether time that it spent waiting on the store may buy it more.


class Stopping(NamedTuple):
    """The worker is shutting down. Jobs see this in `current_job().stopping`."""


class NewInvocation(NamedTuple):
    """The jobs that follow belong to this Lambda invocation."""

    request_id: str
    trace_id: str


class Flush(NamedTuple):
    """Send the telemetry that is buffered, and answer `Flushed`."""


class Exit(NamedTuple):
    """Exit in good order."""


# Frames from the child to the parent.


class StartFailed(NamedTuple):
    """The app could not be loaded, and the process is about to exit."""

    text: str


class Ready(NamedTuple):
    """The process can take jobs."""


class Started(NamedTuple):
    """Work on this message has begun. `timeout` is None if its job is not going to run."""

    ticket: int
    timeout: float | None


class TimerExtended(NamedTuple):
    """The job has waited this long on the store, which does not count towards its timeout."""

    ticket: int
    seconds: float


class RunEnded(NamedTuple):
    """The job's own code has ended, so its timeout no longer applies."""

    ticket: int
    succeeded: bool


class StateChanged(NamedTuple):
    """Keep this, in case the process dies."""

    ticket: int
    state: RunState


class FailedHookStarted(NamedTuple):
    """The job's `failed()` has begun."""

    ticket: int
    timeout: float


class InterruptAcknowledged(NamedTuple):
    """The process could act on an `Interrupt`, so none of its jobs has frozen it."""

    ticket: int


class Unwound(NamedTuple):
    """An interrupted job has finished its clean-up, and waits for the process to be killed."""

    ticket: int
    traceback: str


class Returned(NamedTuple):
    """The job was not started."""

    ticket: int


class Finished(NamedTuple):
    """The core is done with this message."""

    ticket: int
    settlement: Settlement | None  # None stands for the usual one, `DELETE`.
    seconds: float
    report: Report | None


class OverMemoryLimit(NamedTuple):
    """The process has outgrown --max-memory, and starts no more jobs."""


class Flushed(NamedTuple):
    """The answer to `Flush`."""


ToChild = LoadApp | Begin | Run | Recall | Interrupt | Stopping | NewInvocation | Flush | Exit
ToParent = (
    StartFailed
    | Ready
    | Started
    | TimerExtended
    | RunEnded
    | StateChanged
    | FailedHookStarted
    | InterruptAcknowledged
    | Unwound
    | Returned
    | Finished
    | OverMemoryLimit
    | Flushed
)

# marshal is several times faster than pickle here, but takes only built-in types. So each named
# tuple crosses as a pair of its class's number and its fields.
_NESTED = (Charge, Checkpoint, Message, NextMessage, Report, RunState, Settlement)
_CLASSES: tuple[Any, ...] = (*get_args(ToChild), *get_args(ToParent), *_NESTED)
_NUMBERS = {cls: number for number, cls in enumerate(_CLASSES)}
_LENGTH = struct.Struct("I")


def _positions_of_nested_fields(cls: type) -> list[int]:
    return [
        position
        for position, hint in enumerate(get_type_hints(cls).values())
        if any(option in _NESTED for option in (hint, *get_args(hint)))
    ]


# Each job makes three frames, so it pays to know ahead which of their fields need converting.
_NESTED_POSITIONS = [_positions_of_nested_fields(cls) for cls in _CLASSES]


def pack(frames: list[Any]) -> bytes:
    """Return the bytes to send for these frames."""
    content = marshal.dumps(list(map(_to_plain, frames)))
    return _LENGTH.pack(len(content)) + content


class FrameReader:
    """Reads the frames that arrive on a socket."""

    def __init__(self, source: socket.socket) -> None:
        self._source = source
        self._buffer = bytearray()

    def read(self) -> list[Any]:
        """Return the frames that one `recv` completes. Raise EOFError if the other side is gone."""
        try:
            chunk = self._source.recv(65_536)
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise EOFError
        buffer = self._buffer
        buffer += chunk
        frames: list[Any] = []
        start = 0
        while start + _LENGTH.size <= len(buffer):
            content_start = start + _LENGTH.size
            end = content_start + _LENGTH.unpack_from(buffer, start)[0]
            if end > len(buffer):
                break
            frames += map(_from_plain, marshal.loads(buffer[content_start:end]))
            start = end
        del buffer[:start]
        return frames


def _to_plain(record: tuple[Any, ...]) -> tuple[int, list[Any]]:
    number = _NUMBERS[type(record)]
    fields = list(record)
    for position in _NESTED_POSITIONS[number]:
        if fields[position] is not None:
            fields[position] = _to_plain(fields[position])
    return number, fields


def _from_plain(plain: tuple[int, list[Any]]) -> Any:
    number, fields = plain
    for position in _NESTED_POSITIONS[number]:
        if fields[position] is not None:
            fields[position] = _from_plain(fields[position])
    return tuple.__new__(_CLASSES[number], fields)
