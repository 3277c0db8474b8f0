"""Events, and the functions that listen for them.

A listener runs in the process where the event happened. It cannot change what happens to the job.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

SkipReason = Literal["middleware", "superseded", "batch_cancelled", "duplicate", "missing_model"]


class Event:
    """The base of all events. A listener for this class is called with every event."""


class ProcessStarted(Event):
    """A process that will run jobs has imported the app. Open pools and clients here.

    Example:
        @on(ProcessStarted)
        def open_pool(event: ProcessStarted) -> None:
            pool.open()
    """


class ProcessStopping(Event):
    """A process that ran jobs is about to exit normally. Close pools and clients here."""


@dataclass(eq=False)
class JobEvent(Event):
    """The base of the events about one job.

    Attributes:
        id: The job's id.
        job: The job's name.
        queue: The name of its queue, without the prefix.
        attempts: The number of this try, starting at 1. It is 0 in `JobQueued`.
    """

    id: str
    job: str
    queue: str
    attempts: int


class JobQueued(JobEvent):
    """The queue has accepted a new job."""


class JobStarted(JobEvent):
    """The job has passed its middleware, and `handle()` is about to be called."""


@dataclass(eq=False)
class JobSettled(JobEvent):
    """The base of the six events that say how a run ended.

    Attributes:
        seconds: How long it ran.
        waited: The seconds from when it was due until it began.
        delay: The seconds until its next run, if there is one.
        error: What it raised, in `JobRetrying` and `JobFailed`.
    """

    seconds: float
    waited: float
    delay: float
    error: BaseException | None


class JobDone(JobSettled):
    """The job succeeded, or called `delete()`."""


class JobReleased(JobSettled):
    """The job will run again with no try spent: it released itself, or a limit held it back."""


class JobRetrying(JobSettled):
    """The job spent a try, and will run again."""

    error: BaseException


class JobFailed(JobSettled):
    """The job has failed permanently, and is listed among the failed jobs."""

    error: BaseException


@dataclass(eq=False)
class JobSkipped(JobSettled):
    """The job was removed from its queue without being run.

    Attributes:
        reason: "middleware" for `Skip`; "superseded" if `debounce` prefers a later job;
            "batch_cancelled"; "duplicate" for a second copy of a job that runs only once; or
            "missing_model" under `delete_when_missing_models`.
    """

    reason: SkipReason


class JobCancelled(JobSettled):
    """The job was cancelled, and will not run again."""


E = TypeVar("E", bound=Event)
R = TypeVar("R")

_listeners: list[tuple[type[Event], Callable[[Any], object]]] = []


def on(kind: type[E]) -> Callable[[Callable[[E], R]], Callable[[E], R]]:
    """Have the decorated function called with each event of a class or of its subclasses.

    The function may be `def` or `async def`. Its own exceptions are only logged.

    Args:
        kind: A class from `sqsjobs.events`.

    Raises:
        TypeError: `kind` is not a class of event.

    Example:
        @on(JobFailed)
        def page_someone(event: JobFailed) -> None:
            pager.send(f"{event.job} failed: {event.error}")
    """
    if not (isinstance(kind, type) and issubclass(kind, Event)):
        raise TypeError("Name the event to listen for, as in @on(JobFailed).")

    def listen(listener: Callable[[E], R]) -> Callable[[E], R]:
        _listeners.append((kind, listener))
        return listener

    return listen


def off(listener: Callable[[Any], object]) -> None:
    """Stop calling a function that was decorated with `on`.

    Args:
        listener: The function. Nothing happens if it is not listening.

    Example:
        off(page_someone)
    """
    _listeners[:] = [(kind, function) for kind, function in _listeners if function != listener]


def has_listeners(event_class: type[Event]) -> bool:
    """Return whether any listener would be called for an event of this class."""
    return bool(_listeners) and any(issubclass(event_class, kind) for kind, _ in _listeners)


def emit(event: Event) -> None:
    """Call each of the event's listeners in turn, and wait for those that are async."""
    for kind, listener in _listeners:
        if not isinstance(event, kind):
            continue
        try:
            result = listener(event)
            if isinstance(result, Awaitable):
                # asyncio is slow to import, and an app without async code never needs it.
                from sqsjobs._util.event_loop import LoopCall

                LoopCall(result).wait()
        except Exception:
            logging.getLogger("sqsjobs").exception("A %s listener raised", kind.__name__)
