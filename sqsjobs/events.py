"""Typed events. A listener runs in the process where the thing happened, and cannot change it."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar


class Event:
    """Listen to this to hear everything."""


class ProcessStarted(Event):
    """A process that will run jobs has imported the app. Open pools and clients here."""


class ProcessStopping(Event):
    """That process is about to exit in good order."""


@dataclass(eq=False)
class JobEvent(Event):
    id: str
    job: str
    queue: str
    attempts: int


class JobQueued(JobEvent):
    """The queue has accepted a new job."""


class JobStarted(JobEvent):
    """A run is about to begin."""


@dataclass(eq=False)
class JobSettled(JobEvent):
    """A run is over and its outcome is stored. One of the four below."""

    seconds: float  # how long it ran
    waited: float  # from when it was due until it began
    delay: float  # until the next run, if there is one
    error: BaseException | None


class JobDone(JobSettled):
    pass


class JobReleased(JobSettled):
    pass


class JobRetrying(JobSettled):
    error: BaseException


class JobFailed(JobSettled):
    error: BaseException


E = TypeVar("E", bound=Event)
R = TypeVar("R")

_listeners: list[tuple[type[Event], Callable[[Any], object]]] = []


def on(kind: type[E]) -> Callable[[Callable[[E], R]], Callable[[E], R]]:
    """Call the decorated function, `def` or `async def`, with each event of this kind."""
    if not (isinstance(kind, type) and issubclass(kind, Event)):
        raise TypeError("Name the event to listen for, as in @on(JobFailed).")

    def listen(listener: Callable[[E], R]) -> Callable[[E], R]:
        _listeners.append((kind, listener))
        return listener

    return listen


def off(listener: Callable[[Any], object]) -> None:
    _listeners[:] = [entry for entry in _listeners if entry[1] != listener]


def emit(event: Event) -> None:
    for kind, listener in _listeners:
        if isinstance(event, kind):
            try:
                if isinstance(result := listener(event), Awaitable):
                    from sqsjobs._util.event_loop import Call

                    Call(result).wait()
            except Exception:
                logging.getLogger("sqsjobs").exception("A %s listener raised", kind.__name__)
