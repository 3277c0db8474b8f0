"""Inside a job process. One thread listens to the parent, and the others run jobs."""

import fcntl
import io
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from contextvars import copy_context
from importlib import import_module
from inspect import iscoroutinefunction
from queue import Empty, SimpleQueue
from typing import NoReturn

from sqsjobs import events, settings, telemetry
from sqsjobs._util import logs
from sqsjobs._util.tracebacks import format_traceback
from sqsjobs.core.definition import discovery, registry
from sqsjobs.core.execute.control_flow import Abandoned
from sqsjobs.core.execute.process import process
from sqsjobs.core.execute.runtime_hooks import NO_PREVIOUS_RUN, NO_STATE
from sqsjobs.core.execute.settlement import DELETE
from sqsjobs.errors import ConfigurationError, JobTimeout, SqsJobsError
from sqsjobs.runner import frames, lambda_logs
from sqsjobs.runner.launch import kill_descendants
from sqsjobs.runner.run_handle import INTERRUPT_SIGNAL, RunHandle, TooLateToStart

JobQueue = SimpleQueue[frames.Run | None]
"""Jobs that wait for a thread. None tells the main thread to exit."""


def main() -> None:
    """Serve in a new interpreter, whose arguments are the descriptors that `launch.py` passed."""
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))


def serve(parent: socket.socket, lifeline: int) -> None:
    """Run the jobs that the parent sends, until it says to exit or dies."""
    _die_with_parent(lifeline)
    parent.set_inheritable(False)
    # systemd signals every process of a service, but when to stop is the parent's decision.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    signal.signal(INTERRUPT_SIGNAL, RunHandle.on_interrupt_signal)
    os.register_at_fork(after_in_child=_after_a_job_forks)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    _Child(parent).serve()


def refuse_green_threads() -> None:
    """Raise ConfigurationError if the app has replaced Python's threads with green ones."""
    gevent = sys.modules.get("gevent.monkey")
    eventlet = sys.modules.get("eventlet.patcher")
    if gevent and gevent.is_anything_patched():
        call = "gevent's monkey.patch_all()"
    elif eventlet and eventlet.is_monkey_patched("socket"):
        call = "eventlet's monkey_patch()"
    else:
        return
    raise ConfigurationError(
        f"The app calls {call}, and jobs cannot be timed or stopped under it. Move that call to "
        "your web server's start-up. For many jobs at once, use --concurrency."
    )


class _Child:
    def __init__(self, parent: socket.socket) -> None:
        self._parent = parent
        self._send_lock = threading.Lock()
        self._incoming = _frames_from(parent)
        self._for_main_thread: JobQueue = SimpleQueue()
        self._for_pool: JobQueue = SimpleQueue()
        self._pool_size = 0
        self._handles: dict[int, RunHandle] = {}
        self._max_memory = 0
        self._starts_no_more_jobs = False

    def serve(self) -> None:
        self._start_up()
        self._context = copy_context()
        RunHandle.threads_at_start = frozenset(threading.enumerate())
        threading.Thread(target=self._listen, name="sqsjobs-listener", daemon=True).start()
        self._send(frames.Ready())
        self._run_jobs(self._for_main_thread)
        events.emit(events.ProcessStopping())

    def _start_up(self) -> None:
        try:
            for frame in self._incoming:
                if isinstance(frame, frames.LoadApp):
                    _load_app(frame)
                elif isinstance(frame, frames.Begin):
                    RunHandle.grace = frame.grace
                    self._max_memory = frame.max_memory
                    break
            refuse_green_threads()
        except SqsJobsError as error:
            # The parent shows this once, however many of its processes fail alike.
            cause = f"\n{format_traceback(error.__cause__)}" if error.__cause__ else ""
            self._send(frames.StartFailed(f"{error}{cause}"))
            os._exit(1)
        events.emit(events.ProcessStarted())

    def _send(self, frame: frames.ToParent) -> None:
        content = frames.pack([frame])
        try:
            with self._send_lock:
                self._parent.sendall(content)
        except ConnectionError:  # The parent is gone, so the listening thread ends this process.
            return

    def _listen(self) -> None:
        try:
            for frame in self._incoming:
                self._on_frame(frame)
        except BaseException:
            _exit_after_our_own_error()

    def _on_frame(self, frame: frames.ToChild) -> None:
        match frame:
            case frames.Run() if frame.threads == 1:
                self._for_main_thread.put(frame)
            case frames.Run():
                self._for_pool.put(frame)
                self._grow_pool(frame.threads)
            case frames.Recall():
                self._return_waiting_jobs(self._for_main_thread)
                self._return_waiting_jobs(self._for_pool)
            case frames.Interrupt(ticket=ticket):
                handle = self._handles.get(ticket)
                if handle:
                    handle.interrupt(frame)
            case frames.Stopping():
                RunHandle.stopping = True
            case frames.NewInvocation(request_id, trace_id):
                lambda_logs.set_request_id(request_id)
                os.environ["_X_AMZN_TRACE_ID"] = trace_id
            case frames.Flush():
                telemetry.flush()
                self._send(frames.Flushed())
            case frames.Exit():
                self._for_main_thread.put(None)

    def _grow_pool(self, size: int) -> None:
        while self._pool_size < size:
            self._pool_size += 1
            threading.Thread(
                target=self._context.copy().run,
                args=(self._run_jobs, self._for_pool),
                name=f"sqsjobs-job-{self._pool_size}",
                daemon=True,
            ).start()

    def _return_waiting_jobs(self, waiting: JobQueue) -> None:
        with suppress(Empty):
            for order in iter(waiting.get_nowait, None):
                self._send(frames.Returned(order.ticket))

    def _run_jobs(self, waiting: JobQueue) -> None:
        try:
            for order in iter(waiting.get, None):
                self._send(self._run_job(order))
        except BaseException:
            _exit_after_our_own_error()

    def _run_job(self, order: frames.Run) -> frames.ToParent:
        """Take one message through the core, and return the frame that says how that went."""
        ticket = order.ticket
        began = time.monotonic()
        if self._starts_no_more_jobs or (order.start_by and began > order.start_by):
            return frames.Returned(ticket)
        handle = self._handles[ticket] = RunHandle(ticket, order.start_by, self._send)
        if order.threads == 1:
            RunHandle.on_main_thread = handle
        previous = NO_PREVIOUS_RUN
        if order.state or order.charge:
            previous = frames.previous_run(order.state or NO_STATE, order.charge)
        try:
            settlement = process(order.message, None, handle, previous)
        except TooLateToStart:
            return frames.Returned(ticket)
        except (Abandoned, JobTimeout) as interruption:
            self._starts_no_more_jobs = True
            where = interruption.traceback if isinstance(interruption, Abandoned) else ""
            return frames.Unwound(ticket, where)
        finally:
            del self._handles[ticket]
        if self._max_memory and not self._starts_no_more_jobs:
            self._check_memory()
        seconds = time.monotonic() - began
        unusual_settlement = None if settlement is DELETE else settlement
        return frames.Finished(ticket, unusual_settlement, seconds, handle.last_report)

    def _check_memory(self) -> None:
        import psutil  # This is slow to import, and few workers have a memory limit.

        if psutil.Process().memory_info().rss > self._max_memory:
            self._starts_no_more_jobs = True
            self._send(frames.OverMemoryLimit())


def _frames_from(parent: socket.socket) -> Iterator[frames.ToChild]:
    """Yield the parent's frames. When the parent is gone, kill this process and its children."""
    reader = frames.FrameReader(parent)
    with suppress(EOFError):
        while True:
            yield from reader.read()
    kill_descendants(os.getpid())
    os.killpg(0, signal.SIGKILL)


def _load_app(order: frames.LoadApp) -> None:
    if order.log_format == "lambda":
        lambda_logs.install_lambda_handler()
    settings.set_command_line(order.command_line)
    settings.configure(**order.configured)
    registry.set_defaults(order.default_options)
    discovery.load_app(order.modules)
    if any(iscoroutinefunction(job.handle) for job in registry.jobs().values()):
        import_module("asyncio")  # Otherwise the first async job would pay for this import.
    if order.log_format != "lambda":
        logs.install(terminal=order.log_format == "terminal")
    telemetry.start()


def _exit_after_our_own_error() -> NoReturn:
    """Show the error and die. The parent then takes the jobs back."""
    traceback.print_exc()
    os._exit(70)


def _after_a_job_forks() -> None:
    RunHandle.is_in_jobs_fork = True
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _die_with_parent(lifeline: int) -> None:
    """Have Linux kill this process group when the parent's end closes. That needs no GIL."""
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
