"""Log lines of a job process on Lambda, which carry the id of the current request.

Lambda's runtime, awslambdaric, puts a handler on the root logger that adds the request id to each
line. A job process is not told of new requests by the runtime. A fork would repeat the id that was
current when it was made, and a fresh interpreter has no such handler at all. So the job process
calls one of the two set-up functions here when it starts, and `set_request_id` for each invocation.
"""

import json
import logging
import os
import sys
import time
import traceback
from typing import Any

_TEXT_FORMAT = "[%(levelname)s]\t%(asctime)s.%(msecs)03dZ\t%(aws_request_id)s\t%(message)s"
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"

# Any other attribute of a record came from `extra=`, and becomes a field of the JSON line.
_USUAL_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "aws_request_id", "tenant_id"}

_request_id = ""


def set_request_id(request_id: str) -> None:
    """Set the request id that log lines carry from now on, in every thread.

    Args:
        request_id: The `aws_request_id` of the invocation's context.
    """
    global _request_id
    _request_id = request_id


def name_request_on_log_records() -> None:
    """In a fork of the Lambda runtime, have its log handler use the id from `set_request_id`.

    Calling this again changes nothing.

    Example:
        name_request_on_log_records()
        set_request_id(context.aws_request_id)
    """
    # A handler's filters run in order, so ours overwrites the id that the runtime's has set.
    for handler in logging.root.handlers:
        handler.addFilter(_add_request_id)


def install_lambda_handler() -> None:
    """In a fresh interpreter, log to standard output in the format of the Lambda runtime.

    The lines are text, or JSON if `AWS_LAMBDA_LOG_FORMAT` says so, and `AWS_LAMBDA_LOG_LEVEL` sets
    the root logger's level. Call this before the app is imported, as the runtime would have, so
    that the app's own logging set-up has the same effect. Calling it again changes nothing.

    Example:
        install_lambda_handler()
        set_request_id(context.aws_request_id)
    """
    if any(handler.name == __name__ for handler in logging.root.handlers):
        return

    formatter: logging.Formatter
    if os.environ.get("AWS_LAMBDA_LOG_FORMAT", "").upper() == "JSON":
        formatter = _JsonFormatter()
    else:
        formatter = logging.Formatter(_TEXT_FORMAT, _TIME_FORMAT)
    formatter.converter = time.gmtime

    handler = logging.StreamHandler(sys.stdout)
    handler.name = __name__
    handler.setFormatter(formatter)
    handler.addFilter(_add_request_id)
    logging.root.addHandler(handler)

    level = os.environ.get("AWS_LAMBDA_LOG_LEVEL", "").upper()
    if level == "TRACE":  # Lambda has this level, and Python does not.
        level = "DEBUG"
    if level in logging.getLevelNamesMapping():
        logging.root.setLevel(level)


def _add_request_id(record: logging.LogRecord) -> bool:
    record.aws_request_id = _request_id
    return True


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        is_structured = isinstance(record.msg, dict) and not record.args
        fields: dict[str, Any] = {
            "timestamp": self.formatTime(record, f"{_TIME_FORMAT}Z"),
            "level": _standard_level_name(record.levelno),
            "message": record.msg if is_structured else record.getMessage(),
            "logger": record.name,
            "stackTrace": None,
            "errorType": None,
            "errorMessage": None,
            "requestId": getattr(record, "aws_request_id", None),
            "location": None,
        }
        if record.exc_info and record.exc_info[0] is not None:
            error_type, error, trace = record.exc_info
            fields["stackTrace"] = traceback.format_tb(trace)
            fields["errorType"] = error_type.__name__
            fields["errorMessage"] = str(error)
            fields["location"] = f"{record.pathname}:{record.funcName}:{record.lineno}"
        for name, value in vars(record).items():
            if name not in _USUAL_ATTRIBUTES:
                fields.setdefault(name, value)
        present = {name: value for name, value in fields.items() if value is not None}
        return json.dumps(present, ensure_ascii=False, default=str)


def _standard_level_name(level: int) -> str:
    """Round a custom level down, since Lambda filters lines only by the names that it knows."""
    standard = (logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
    reached = [each for each in standard if each <= level]
    return logging.getLevelName(max(reached, default=logging.NOTSET))
