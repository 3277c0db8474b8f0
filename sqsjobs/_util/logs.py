"""The log's two formats: coloured text on a terminal, and JSON elsewhere. Neither has payloads."""

import logging
import re
import sys
import time
from functools import lru_cache
from typing import Any, TextIO

from pydantic_core import to_json

from sqsjobs._util import durations
from sqsjobs._util.tracebacks import format_traceback

log = logging.getLogger("sqsjobs")

# The ANSI colour code for each word that can begin a job's line.
_COLOURS = {
    "running": 34,
    "done": 32,
    "released": 36,
    "retry": 33,
    "failed": 31,
    "skipped": 35,
    "cancelled": 35,
}
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """Return the text with control characters escaped, so that it cannot control a terminal.

    Tabs and newlines are kept.
    """
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def install(terminal: bool) -> None:
    """Send the log of sqsjobs to standard output, and the app's too unless it has a handler.

    Args:
        terminal: Whether to write coloured text for people. Otherwise each line is JSON.
    """
    handler = logging.StreamHandler(sys.stdout) if terminal else _JsonHandler(sys.stdout)
    handler.setFormatter(TerminalFormat() if terminal else JsonFormat())
    log.handlers = [handler]
    log.propagate = False
    log.disabled = False  # The app's `dictConfig` disables the loggers that it does not name.
    log.setLevel(logging.DEBUG if terminal else logging.INFO)
    if not logging.root.handlers:
        logging.root.addHandler(handler)


class _JsonHandler(logging.StreamHandler[TextIO]):
    """The handler that `install` makes for JSON lines. Its class tells it from an app's own."""


def write_info_directly(fields: dict[str, Any]) -> bool:
    """Write a job's line at level INFO, if only our JSON handler would get it. Return whether so.

    Taking a record through `logging` costs a third of the CPU time of an empty job.
    """
    handler = log.handlers[0] if len(log.handlers) == 1 else None
    if not isinstance(handler, _JsonHandler) or log.propagate or log.filters or handler.filters:
        return False
    line = _json_line_start(time.time(), "info") | fields
    handler.acquire()
    try:
        handler.stream.write(to_json(line, ensure_ascii=True).decode() + "\n")
        handler.stream.flush()
    finally:
        handler.release()
    return True


class JsonFormat(logging.Formatter):
    """Formats a record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = _json_line_start(record.created, record.levelname.lower())
        fields = getattr(record, "sqsjobs", None)
        if fields:
            line |= fields
        else:
            line |= {"logger": record.name, "message": printable(record.getMessage())}
            job_id = getattr(record, "job_id", None)
            if job_id:
                line |= {"job": getattr(record, "job_name", ""), "id": job_id}
        error = record.exc_info[1] if record.exc_info else None
        if error is not None:
            line["traceback"] = format_traceback(error)
        return to_json(line, ensure_ascii=True).decode()


class TerminalFormat(logging.Formatter):
    """Formats a record as coloured text, with any traceback indented below it."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"\x1b[2m{self.formatTime(record, '%H:%M:%S')}\x1b[0m "
        fields = getattr(record, "sqsjobs", None)
        if fields:
            line += _job_line(fields)
        else:
            line += printable(record.getMessage())
        error = record.exc_info[1] if record.exc_info else None
        if error is not None:
            trace = printable(format_traceback(error))
            line += "".join(f"\n    \x1b[2m{row}\x1b[0m" for row in trace.splitlines())
        return line


def _job_line(fields: dict[str, Any]) -> str:
    outcome = fields["outcome"]
    parts = [fields["job"], fields["id"]]
    if "duration_ms" in fields:
        parts.append(durations.show(fields["duration_ms"] / 1000))
    if fields["attempt"] > 1:
        parts.append(f"attempt {fields['attempt']}")
    if "delay_s" in fields:
        parts.append(f"again in {durations.show(fields['delay_s'])}")
    text = printable("  ".join(parts)).replace("\n", " ")
    return f"\x1b[1;{_COLOURS[outcome]}m{outcome.upper():<8}\x1b[0m {text}"


def _json_line_start(moment: float, level: str) -> dict[str, Any]:
    return {"time": f"{_utc_second(int(moment))}.{int(moment % 1 * 1000):03}Z", "level": level}


@lru_cache(maxsize=1)
def _utc_second(second: int) -> str:
    """Format a time. The result is cached, since a busy worker logs many lines each second."""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
