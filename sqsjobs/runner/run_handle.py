"""One job inside a job process: it reports the job's progress to the parent, and interrupts it."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, NoReturn

from sqsjobs._util import job_timer
from sqsjobs._util.tracebacks import format_traceback
from sqsjobs.core.execute.control_flow import Abandoned
from sqsjobs.core.execute.runtime_hooks import Report, RunState, RuntimeHooks
from sqsjobs.errors import JobTimeout
from sqsjobs.runner import frames

if TYPE_CHECKING:
    from sqsjobs._util.event_loop import LoopCall

INTERRUPT_SIGNAL = signal.SIGURG  # Hardly any program uses this one.
# Without a limit, a job that does nothing but call the store in a loop would never time out.
MAX_TIMER_EXTENSION_S = 60


class TooLateToStart(Abandoned):
    """The parent may have given this job to another process, so it must not start here."""


class Interrupted(Abandoned):
    """The worker has to stop this run. It will run again, with no try spent."""


class RunHandle(RuntimeHooks):
    """The core's hooks for one job.

    The job's thread calls the hooks, and uses this object as the context manager around the app's
    code. The thread that listens to the parent calls `interrupt`.
    """

    # A job process ignores Ctrl-C, so a KeyboardInterrupt there was raised by the job itself.
    not_job_errors = (Abandoned,)

    on_main_thread: ClassVar[RunHandle | None] = None
    is_in_jobs_fork: ClassVar[bool] = False  # This is a process that a job has forked.
    threads_at_start: ClassVar[frozenset[threading.Thread]] = frozenset()

    def __init__(
        self, ticket: int, start_by: float | None, send: Callable[[frames.ToParent], None]
    ) -> None:
        self.last_report: Report | None = None
        self._ticket = ticket
        self._start_by = start_by
        self._send = send
        self._thread_id = threading.get_ident()
        self._lock = threading.Lock()
        self._is_in_app_code = False
        self._is_in_failed_hook = False
        self._has_succeeded = False
        self._raised_in_job: BaseException | None = None
        self._loop_call: LoopCall | None = None
        self._was_cancelled_cleanly = False
        # For the time that the job spends waiting on the store.
        self._open_pauses = 0
        self._paused_since = 0.0
        self._paused_seconds = 0.0
        self._granted_seconds = 0.0

    def starting(self, timeout: float | None) -> None:
        # The frame goes first. If the check then passes, the parent is sure to read the frame
        # before it would take the job back.
        self._send(frames.Started(self._ticket, timeout))
        if self._start_by and time.monotonic() > self._start_by:
            raise TooLateToStart

    def running(self) -> RunHandle:
        return self

    def running_failed_hook(self, timeout: float) -> RunHandle:
        self._is_in_failed_hook = True
        self._raised_in_job = None
        self._paused_seconds = 0
        self._granted_seconds = 0
        self._send(frames.FailedHookStarted(self._ticket, timeout))
        return self

    def __enter__(self) -> None:
        job_timer.pause_function.set(self._timer_paused)
        self._is_in_app_code = True

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        if self.is_in_jobs_fork:
            _exit_fork(error)
        with self._lock:
            self._is_in_app_code = False
            self._has_succeeded = not (error_type or self._raised_in_job or self._is_in_failed_hook)
        may_settle_here = self._was_cancelled_cleanly and not self._is_in_failed_hook
        if self._raised_in_job and not may_settle_here:
            # The job's threads and subprocesses may live on, so the process must be killed first.
            raise Abandoned(traceback="" if error is None else format_traceback(error))
        # After a clean cancellation of an async job, this makes the parent withdraw the timeout,
        # so the process is not killed. After a success it is not needed: `Finished` comes at once.
        if error_type:
            self._send(frames.RunEnded(self._ticket, succeeded=False))

    @property
    def was_interrupted(self) -> bool:
        return self._raised_in_job is not None and not self._was_cancelled_cleanly

    def wait_for(self, awaitable: Awaitable[object]) -> None:
        # asyncio is slow to import, and an app without async jobs never needs it.
        from sqsjobs._util.event_loop import LoopCall

        with self._lock:
            call = self._loop_call = LoopCall(awaitable)
        try:
            call.wait()
        except BaseException as error:
            if not self._raised_in_job:
                raise
            self._raised_in_job.__cause__ = error  # It shows where the job was waiting.
        finally:
            self._loop_call = None
        if self._raised_in_job:
            is_timeout = isinstance(self._raised_in_job, JobTimeout)
            self._was_cancelled_cleanly = is_timeout and not self._may_have_left_work(call)
            raise self._raised_in_job

    def keep(self, state: RunState) -> None:
        self._send(frames.StateChanged(self._ticket, state))

    def report(self, report: Report) -> None:
        self.last_report = report

    def interrupt(self, order: frames.Interrupt) -> None:
        """Raise an error inside the job, unless it has ended or is owed more time."""
        with self._lock:
            if self._has_succeeded:  # What is slow now is the log, and not the job.
                self._send(frames.RunEnded(self._ticket, succeeded=True))
            if not self._is_in_app_code or self._raised_in_job:
                return
            if order.timeout_text and order.may_extend and self._extend_timer(at_least=0.001):
                return
            error = JobTimeout(order.timeout_text) if order.timeout_text else Interrupted()
            self._raised_in_job = error
            answer = frames.InterruptAcknowledged(self._ticket)
            if self._loop_call:
                # The answer comes from the loop, so there is none if another job is blocking it.
                self._loop_call.cancel(then=lambda: self._send(answer))
                return
            self._send(answer)
            if self is RunHandle.on_main_thread:
                # A signal also ends a sleep or a read, but only the main thread can handle one.
                signal.pthread_kill(self._thread_id, INTERRUPT_SIGNAL)
            else:
                _raise_in_thread(self._thread_id, type(error))

    @staticmethod
    def on_interrupt_signal(number: int, frame: object) -> None:
        """Raise the pending error in the job on the main thread."""
        handle = RunHandle.on_main_thread
        if handle and handle._is_in_app_code and handle._raised_in_job:
            raise handle._raised_in_job

    @contextmanager
    def _timer_paused(self) -> Iterator[None]:
        with self._lock:
            if not self._open_pauses:
                self._paused_since = time.monotonic()
            self._open_pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_pauses -= 1
                if not self._open_pauses:
                    self._paused_seconds += time.monotonic() - self._paused_since
                    # Short pauses are reported only when the timeout comes, to save frames.
                    self._extend_timer(at_least=0.25)

    def _extend_timer(self, at_least: float) -> bool:
        """Tell the parent of the paused time that it does not know of, if there is that much."""
        paused = self._paused_seconds
        if self._open_pauses:
            paused += time.monotonic() - self._paused_since
        owed = min(paused, MAX_TIMER_EXTENSION_S) - self._granted_seconds
        if owed < at_least or not self._is_in_app_code or self._raised_in_job:
            return False
        self._granted_seconds += owed
        self._send(frames.TimerExtended(self._ticket, owed))
        return True

    def _may_have_left_work(self, call: LoopCall) -> bool:
        import psutil  # This is slow to import, and is needed only after a timeout.

        # Nothing says which job a thread works for, so any that the app has started counts.
        new_threads = set(threading.enumerate()) - self.threads_at_start
        has_app_threads = any(not thread.name.startswith("sqsjobs") for thread in new_threads)
        return call.has_work_left or has_app_threads or bool(psutil.Process().children())


def _exit_fork(error: BaseException | None) -> NoReturn:
    """Exit as a script would. Only the process that made the fork may settle the job."""
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if not isinstance(code, int | None):
            traceback.print_exception(error)
            code = 1
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else 0)


def _raise_in_thread(thread_id: int, kind: type[BaseException]) -> None:
    import ctypes  # This is slow to import, and is needed only after a timeout.

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), ctypes.py_object(kind))
