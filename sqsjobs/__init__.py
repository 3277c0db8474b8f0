"""Laravel-style job queues for Python, on Amazon SQS.

Example:
    from sqsjobs import Job

    class SendInvoice(Job):
        order_id: int

        def handle(self) -> None: ...

    SendInvoice(order_id=42).dispatch()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sqsjobs import _built_ins

if TYPE_CHECKING:
    from sqsjobs.contrib.refs import Ref as Ref
    from sqsjobs.core.dispatch.bulk import BulkReceipt as BulkReceipt
    from sqsjobs.core.dispatch.bulk import dispatch_many as dispatch_many
    from sqsjobs.core.dispatch.prepared import Receipt as Receipt
    from sqsjobs.core.job import Job as Job
    from sqsjobs.current import current_job as current_job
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

# Each name is imported on first use, so that a cold start and `--help` pay only for what they need.
_MODULE_OF_NAME = {
    "Batch": "workflows",
    "BulkReceipt": "core.dispatch.bulk",
    "DispatchError": "errors",
    "Job": "core.job",
    "JobTimeout": "errors",
    "Receipt": "core.dispatch.prepared",
    "Ref": "contrib.refs",
    "SqsJobsError": "errors",
    "batch": "workflows",
    "chain": "workflows",
    "configure": "settings",
    "current_job": "current",
    "dispatch_many": "core.dispatch.bulk",
    "on": "events",
    "schedule": "scheduler",
    "step": "workflows",
}
_PUBLIC_MODULES = ("aws_lambda", "errors", "events", "failed", "middleware", "testing")


def __dir__() -> list[str]:
    return [*_MODULE_OF_NAME, *_PUBLIC_MODULES]


def _import_name(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return import_module(f"sqsjobs.{name}")
    if name in _MODULE_OF_NAME:
        globals()[name] = getattr(import_module(f"sqsjobs.{_MODULE_OF_NAME[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module 'sqsjobs' has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept a misspelt import.
    __getattr__ = _import_name
    __all__ = list(_MODULE_OF_NAME)

_built_ins.register()
