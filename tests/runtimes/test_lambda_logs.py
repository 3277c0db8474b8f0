"""A job process's log lines on Lambda, beside those of awslambdaric's own classes."""

import io
import logging
import sys
import time

import pytest

from sqsjobs.runner import lambda_logs as logs

bootstrap = pytest.importorskip("awslambdaric.bootstrap")


@pytest.fixture
def root(monkeypatch):
    """A root logger for this test alone."""
    logger = logging.RootLogger(logging.WARNING)
    monkeypatch.setattr(logging, "root", logger)
    monkeypatch.setattr(logs, "_request_id", "")
    return logger


def test_a_fork_names_the_latest_request(root):
    output = io.StringIO()
    handler = logging.StreamHandler(output)
    handler.setFormatter(logging.Formatter("%(aws_request_id)s %(message)s"))
    handler.addFilter(bootstrap.LambdaLoggerFilter())
    root.handlers = [handler]  # pytest has added its own, which later tests use too.
    logs.name_request_on_log_records()
    for request_id in ("first", "second"):
        logs.set_request_id(request_id)
        root.warning("ran")
    assert output.getvalue() == "first ran\nsecond ran\n"


def test_a_fresh_interpreter_writes_each_text_line_once(root, capsys):
    logs.install_lambda_handler()
    logs.install_lambda_handler()
    logs.set_request_id("abc")
    root.info("This is below the default level.")
    fields = {"levelno": 30, "levelname": "WARNING", "msg": "low", "created": 60, "msecs": 7}
    root.handle(logging.makeLogRecord(fields))
    assert capsys.readouterr().out == "[WARNING]\t1970-01-01T00:01:00.007Z\tabc\tlow\n"


def error_info():
    try:
        raise ValueError("it broke")
    except ValueError:
        return sys.exc_info()


@pytest.mark.parametrize(
    "fields",
    [
        {"msg": "caf\u00e9 %s\nnext", "args": (1,)},
        {"msg": {"order": 1}},
        {"msg": "extra", "sqsjobs": {"job": "A"}, "odd": range(2), "empty": None, "level": "x"},
        {"msg": "failed", "exc_info": error_info()},
        {"msg": "custom level", "levelno": 35},
    ],
)
def test_json_lines_are_the_same_as_the_runtimes(root, monkeypatch, capsys, fields):
    monkeypatch.setenv("AWS_LAMBDA_LOG_FORMAT", "JSON")
    logs.install_lambda_handler()
    logs.set_request_id("abc")
    record = logging.makeLogRecord({"name": "shop", "levelno": logging.ERROR} | fields)
    root.handle(record)
    theirs = bootstrap.JsonFormatter()
    theirs.converter = time.gmtime
    line = capsys.readouterr().out
    assert line == theirs.format(record) and '"requestId": "abc"' in line


@pytest.mark.parametrize(
    ("name", "level"), [("TRACE", 10), ("info", 20), ("WARN", 30), ("FATAL", 50), ("other", 30)]
)
def test_the_level_comes_from_the_environment(root, monkeypatch, name, level):
    monkeypatch.setenv("AWS_LAMBDA_LOG_LEVEL", name)
    logs.install_lambda_handler()
    assert root.level == level
