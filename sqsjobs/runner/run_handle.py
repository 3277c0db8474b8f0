"""One job in a runner: the core's `Watch`, and the means to raise an error inside the job."""

from __future__ import annotations

import os
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn

from sqsjobs._util.tracebacks import format_traceback
from sqsjobs.core.execute.announce import OUTCOMES
from sqsjobs.core.execute.control_flow import Abandoned
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.errors import JobTimeout

if TYPE_CHECKING:
    from sqsjobs._util.event_loop import Call
    from sqsjobs.core.execute.decode import Delivery
    from sqsjobs.events import JobSettled

INTERRUPT = signal.SIGURG  # nobody else uses it


class Interrupted(Abandoned):
    """The worker has to stop this run. It will run again, with no try spent."""


class Slot(RuntimeHooks):
    on_main_thread: Slot | None = None
    in_fork = False  # this is a process that a job forked

    def __init__(self, ticket: int, tell: Callable[..., None], patience: float) -> None:
        self.ticket, self.patience, self._tell = ticket, patience, tell
        self.report: tuple[str, str, float, float] | None = None
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        self._armed: bool | None = None  # None: the user's code has yet to begin
        self._stage_is_run = self._has_features = False
        self._error: BaseException | None = None
        self._call: Call | None = None
        self._cancelled_cleanly = False

    def running(self, delivery: Delivery) -> Slot:
        self._stage_is_run, self._has_features = True, bool(delivery.features)
        self._tell("running", self.ticket, delivery.options.timeout)
        return self

    def mourning(self, delivery: Delivery) -> Slot:
        self._stage_is_run, self._error = False, None
        self._tell("mourning", self.ticket, delivery.options.timeout)
        return self

    def __enter__(self) -> None:
        self._armed = True

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.in_fork:
            _end_fork(error)
        with self._lock:
            self._armed = False
        if self._error and not (self._cancelled_cleanly and self._stage_is_run):
            # Its threads and processes may live on, so the outcome waits until we are killed.
            raise Abandoned("" if error is None else format_traceback(error))
        if kind or self._has_features:  # storing the outcome takes time that is not the job's
            self._tell("ran", self.ticket)

    def wait_for(self, awaitable: Awaitable[object]) -> None:
        from sqsjobs._util.event_loop import Call

        with self._lock:
            call = self._call = Call(awaitable)
        try:
            call.wait()
        except BaseException as error:
            if not self._error:
                raise
            self._error.__cause__ = error  # it shows where the job was waiting
        finally:
            self._call = None
        if self._error:
            timed_out = isinstance(self._error, JobTimeout)
            self._cancelled_cleanly = timed_out and not call.lives_on and not _has_children()
            raise self._error

    def saved(self, checkpoint: tuple[float, Any]) -> None:
        self._tell("saved", self.ticket, checkpoint)

    def settled(self, event: JobSettled) -> None:
        self.report = event.job, OUTCOMES[type(event)], event.seconds, event.waited

    def interrupt(self, timeout: str | None) -> None:
        """Called from another thread. An answer shows that no neighbour has frozen the process."""
        with self._lock:
            if self._armed is False and not self._error:
                self._tell("ran", self.ticket)  # in time: what is slow now is a listener or the log
            if not self._armed or self._error:
                return
            self._error = JobTimeout(timeout) if timeout else Interrupted()
            if self._call:
                self._call.cancel(then=lambda: self._tell("heard", self.ticket))
                return
            self._tell("heard", self.ticket)
            if self is Slot.on_main_thread:
                signal.pthread_kill(self._thread, INTERRUPT)  # this also ends a sleep or a read
            else:
                _raise_in_thread(self._thread, type(self._error))

    @staticmethod
    def handle_signal(number: int, frame: object) -> None:
        if (slot := Slot.on_main_thread) and slot._armed and slot._error:
            raise slot._error


def _end_fork(error: BaseException | None) -> NoReturn:
    """Exit as a script would. The job's outcome is for the process that forked this one to tell."""
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if not isinstance(code, int | None):
            traceback.print_exception(error)
            code = 1
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else 0)


def _raise_in_thread(thread: int, kind: type[BaseException]) -> None:
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))


def _has_children() -> bool:
    import psutil

    return bool(psutil.Process().children())
