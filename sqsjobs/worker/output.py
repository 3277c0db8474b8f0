"""Logging that never blocks the supervisor.

A write to a pipe that nobody reads blocks for ever. If the supervisor made that write, it would
stop renewing leases and answering signals. So a thread of its own does all the writing, and lines
are dropped when too many are waiting.
"""

import logging
import threading
from queue import Full, Queue
from typing import NamedTuple

from sqsjobs._util.logs import log

MAX_WAITING_LINES = 10_000


class _Line(NamedTuple):
    handler: logging.Handler
    record: logging.LogRecord


class BackgroundOutput:
    """Takes over the handlers that our logger and the root logger have when it is made."""

    def __init__(self) -> None:
        self._waiting: Queue[_Line | None] = Queue(MAX_WAITING_LINES)
        self._dropped = 0
        self._handlers = {logger: logger.handlers for logger in (log, logging.root)}
        for logger, handlers in self._handlers.items():
            logger.handlers = [_Forwarder(handler, self) for handler in handlers]
        self._writer = threading.Thread(target=self._write, name="sqsjobs-output", daemon=True)
        self._writer.start()

    def put(self, line: _Line | None) -> None:
        """Queue a line for the writer. None tells the writer to stop."""
        try:
            self._waiting.put_nowait(line)
        except Full:
            self._dropped += 1

    def close(self, timeout: float) -> bool:
        """Write what is waiting, and give the handlers back. Return False if output is blocked."""
        self.put(None)
        self._writer.join(timeout)
        for logger, handlers in self._handlers.items():
            logger.handlers = handlers
        return not self._writer.is_alive()

    def _write(self) -> None:
        for handler, record in iter(self._waiting.get, None):
            handler.handle(record)
            if self._dropped and self._waiting.empty():
                dropped = self._dropped
                self._dropped = 0
                log.warning("%d log line(s) were dropped while the output was blocked.", dropped)


class _Forwarder(logging.Handler):
    def __init__(self, target: logging.Handler, output: BackgroundOutput) -> None:
        super().__init__(target.level)
        self._target = target
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        self._output.put(_Line(self._target, record))
