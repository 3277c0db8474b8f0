"""Log lines: for people on a terminal, JSON anywhere else. They never hold a payload."""

import logging
import re
import sys
import time
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from sqsjobs._util import durations
from sqsjobs._util.tracebacks import format_traceback

log = logging.getLogger("sqsjobs")

_COLOURS = {"running": 34, "done": 32, "released": 36, "retry": 33, "failed": 31}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with whatever would drive a terminal spelt out. Tabs and newlines stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def install(terminal: bool) -> None:
    """Send our lines, and the app's unless it has set up logging itself, to standard output."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(TerminalFormat() if terminal else JsonFormat())
    log.handlers, log.propagate, log.disabled = [handler], False, False
    log.setLevel(logging.DEBUG if terminal else logging.INFO)
    if not logging.root.handlers:
        logging.root.addHandler(handler)


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": f"{_utc_second(int(record.created))}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
        }
        if fields := getattr(record, "sqsjobs", None):
            line |= fields
        else:
            line |= {"logger": record.name, "message": printable(record.getMessage())}
            if job_id := getattr(record, "job_id", None):
                line |= {"job": getattr(record, "job_name", ""), "id": job_id}
        if record.exc_info and (error := record.exc_info[1]) is not None:
            line["traceback"] = format_traceback(error)
        return to_json(line, ensure_ascii=True).decode()


class TerminalFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"\x1b[2m{self.formatTime(record, '%H:%M:%S')}\x1b[0m "
        if fields := getattr(record, "sqsjobs", None):
            line += _job_line(fields)
        else:
            line += printable(record.getMessage())
        if record.exc_info and (error := record.exc_info[1]) is not None:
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


@lru_cache(maxsize=1)
def _utc_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
