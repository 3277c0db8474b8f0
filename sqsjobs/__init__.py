"""Laravel-style job queues for Python, on Amazon SQS."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from sqsjobs import connections

if TYPE_CHECKING:
    from sqsjobs.contrib.refs import Ref as Ref
    from sqsjobs.core.definition.options import Options
    from sqsjobs.core.dispatch.bulk import BulkReceipt as BulkReceipt
    from sqsjobs.core.dispatch.bulk import dispatch_many as dispatch_many
    from sqsjobs.core.dispatch.send import Receipt as Receipt
    from sqsjobs.core.execute.context import current_job as current_job
    from sqsjobs.core.job import Job as Job
    from sqsjobs.errors import DispatchError as DispatchError
    from sqsjobs.errors import JobTimeout as JobTimeout
    from sqsjobs.errors import SqsJobsError as SqsJobsError
    from sqsjobs.events import on as on
    from sqsjobs.scheduler import schedule as schedule
    from sqsjobs.settings import configure as configure
    from sqsjobs.workflows import Batch as Batch
    from sqsjobs.workflows import batch as batch
    from sqsjobs.workflows import chain as chain
    from sqsjobs.workflows import step as step

# Loaded on first use, so that a cold start and `--help` pay only for what they need.
_PUBLIC = {
    "BulkReceipt": "core.dispatch.bulk",
    "DispatchError": "errors",
    "Job": "core.job",
    "JobTimeout": "errors",
    "Receipt": "core.dispatch.send",
    "SqsJobsError": "errors",
    "configure": "settings",
    "current_job": "core.execute.context",
    "dispatch_many": "core.dispatch.bulk",
    "on": "events",
    "Batch": "workflows",
    "batch": "workflows",
    "chain": "workflows",
    "step": "workflows",
    "schedule": "scheduler",
    "Ref": "contrib.refs",
}
_MODULES = ("aws_lambda", "errors", "events", "failed", "middleware", "testing")

_uses = sys.modules.__contains__

# Each feature's name, its class (see core/extensions.py), and the jobs that it applies to besides
# those whose message names it. Outermost first.
FEATURES: list[tuple[str, str, Callable[[Options], object] | None]] = [
    ("trace", "sqsjobs.telemetry.tracing:Tracing", lambda _: _uses("opentelemetry.sdk.trace")),
    ("django", "sqsjobs.contrib.django.feature:Django", lambda _: _uses("django.db")),
    (
        "sqlalchemy",
        "sqsjobs.contrib.sqlalchemy:AfterCommit",
        lambda _: _uses("sqsjobs.contrib.sqlalchemy"),
    ),
    ("batch", "sqsjobs.workflows.members:Members", None),
    ("chain", "sqsjobs.workflows.chains:Steps", None),
    ("unique", "sqsjobs.workflows.unique:Unique", attrgetter("unique_for")),
    ("debounce", "sqsjobs.workflows.debounce:Debounce", attrgetter("debounce")),
]


def _open_sync_connection() -> connections.base.Connection:
    from sqsjobs.core.execute.inline import InlineConnection

    return InlineConnection()


# This connection runs jobs, so it is part of the core, which `connections` may not import.
connections.register("sync", _open_sync_connection)


def __dir__() -> list[str]:
    return [*_PUBLIC, *_MODULES]


def _load(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"sqsjobs.{name}")
    if name in _PUBLIC:
        globals()[name] = getattr(import_module(f"sqsjobs.{_PUBLIC[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module 'sqsjobs' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a misspelt import would pass a type checker
    __getattr__ = _load
    __all__ = list(_PUBLIC)
