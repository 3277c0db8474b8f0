"""Inside a runner. One thread listens to the parent; the others take jobs through the core."""

import fcntl
import io
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from contextvars import copy_context
from importlib import import_module
from inspect import iscoroutinefunction
from queue import Empty, SimpleQueue
from typing import Any

from sqsjobs import errors, events, settings, telemetry
from sqsjobs._util import logs
from sqsjobs.connections.base import Message
from sqsjobs.core.definition import registry
from sqsjobs.core.execute.control_flow import Abandoned
from sqsjobs.core.execute.process import Earlier, process
from sqsjobs.runner.channel import Frame, Reader, pack
from sqsjobs.runner.launch import kill_descendants
from sqsjobs.runner.run_handle import INTERRUPT, Slot


class Child:
    def __init__(self, parent: socket.socket) -> None:
        self._parent, self._reader, self._sending = parent, Reader(parent), threading.Lock()
        self._main: SimpleQueue[Frame | None] = SimpleQueue()
        self._pooled: SimpleQueue[Frame | None] = SimpleQueue()
        self._slots: dict[int, Slot] = {}
        self._threads = 0
        self._closed = False
        # The parent's first frame, and its only one until we are ready.
        while not (frames := self._reader.read()):
            pass
        _, setup, self._patience, self._max_memory = frames[0]
        if setup:
            _set_up(**setup)
        events.emit(events.ProcessStarted())
        self._context = copy_context()

    def serve(self) -> None:
        threading.Thread(target=self._listen, name="sqsjobs-listener", daemon=True).start()
        self.tell("ready")
        self._work(self._main)
        events.emit(events.ProcessStopping())

    def tell(self, *frame: Any) -> None:
        with self._sending, suppress(ConnectionError):  # then the listener ends us
            self._parent.sendall(pack([frame]))

    def _listen(self) -> None:
        try:
            while True:
                for kind, *arguments in self._reader.read():
                    getattr(self, f"_on_{kind}")(*arguments)
        except EOFError:
            kill_descendants(os.getpid())
        finally:
            os.killpg(0, signal.SIGKILL)

    def _on_run(self, threads: int, *task: Any) -> None:
        (self._pooled if threads else self._main).put(task)
        while self._threads < threads:
            self._threads += 1
            work = self._context.copy().run
            threading.Thread(target=work, args=(self._work, self._pooled), daemon=True).start()

    def _on_recall(self) -> None:
        for waiting in (self._main, self._pooled):
            with suppress(Empty):
                while task := waiting.get_nowait():
                    self.tell("returned", task[0])

    def _on_interrupt(self, ticket: int, timeout: str | None) -> None:
        if slot := self._slots.get(ticket):
            slot.interrupt(timeout)

    def _on_stopping(self) -> None:
        Slot.stopping = True

    def _on_environ(self, variables: dict[str, str]) -> None:
        os.environ.update(variables)

    def _on_flush(self) -> None:
        telemetry.flush()
        self.tell("flushed")

    def _on_exit(self) -> None:
        self._main.put(None)

    def _work(self, waiting: SimpleQueue[Frame | None]) -> None:
        try:
            while task := waiting.get():
                self._take(waiting is self._main, *task)
        except BaseException:  # a fault of ours: die loudly, and the parent takes the jobs back
            traceback.print_exc()
            os._exit(70)

    def _take(
        self, on_main: bool, ticket: int, fields: Frame, start_by: float | None, past: Frame | None
    ) -> None:
        began = time.monotonic()
        if self._closed or (start_by and began > start_by):
            return self.tell("returned", ticket)
        slot = self._slots[ticket] = Slot(ticket, self.tell, self._patience)
        if on_main:
            Slot.on_main_thread = slot
        try:
            earlier = _earlier(*past) if past else None
            hide_for, trouble = process(Message(*fields), None, slot, earlier)
        except (Abandoned, errors.JobTimeout) as stop:
            self._closed = True
            return self.tell("stopped", ticket, str(stop) if isinstance(stop, Abandoned) else "")
        finally:
            del self._slots[ticket]
        if self._max_memory and _memory() > self._max_memory and not self._closed:
            self._closed = True
            self.tell("bloated")
        self.tell("finished", ticket, hide_for, trouble, time.monotonic() - began, slot.report)


def serve(parent: socket.socket, lifeline: int) -> None:
    _die_with_parent(lifeline)
    parent.set_inheritable(False)
    # systemd signals every process of a service. When to stop is the parent's decision.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=_leave_to_the_job)
    signal.signal(INTERRUPT, Slot.handle_signal)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    Child(parent).serve()


def _leave_to_the_job() -> None:
    """A process that a job has forked is no runner."""
    Slot.in_fork = True
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _die_with_parent(lifeline: int) -> None:
    """Have Linux kill our group when the parent's end closes. That needs no GIL."""
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _set_up(command_line: settings.CommandLine, defaults: dict[str, Any], terminal: bool) -> None:
    settings.set_command_line(command_line)
    registry.set_defaults(defaults)
    registry.load_app()
    if any(iscoroutinefunction(job.handle) for job in registry.jobs().values()):
        import_module("sqsjobs._util.event_loop")  # or asyncio would load during the first such job
    logs.install(terminal)
    telemetry.start()


def _earlier(checkpoint: Any, verdict: Frame | None) -> Earlier:
    if not verdict:
        return Earlier(checkpoint, None, 0)
    kind, text, where, seconds = verdict
    cause: BaseException = getattr(errors, kind)(text)
    if where:
        cause.add_note(f"It was stopped here:\n{where}")
    return Earlier(checkpoint, cause, seconds)


def _memory() -> int:
    import psutil

    return psutil.Process().memory_info().rss


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
