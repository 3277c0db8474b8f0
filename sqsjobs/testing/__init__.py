"""Tools for testing an app's jobs.

`fake` keeps jobs in memory, `mocked_aws` keeps them on moto, and `lambda_event` builds an event for
the Lambda handler. With pytest, the first two are also the fixtures `jobs` and `aws_jobs`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqsjobs.testing.aws import mocked_aws as mocked_aws
    from sqsjobs.testing.fakes import FakeJobs as FakeJobs
    from sqsjobs.testing.fakes import fake as fake
    from sqsjobs.testing.lambda_events import LambdaContext as LambdaContext
    from sqsjobs.testing.lambda_events import lambda_event as lambda_event
    from sqsjobs.testing.lambda_events import receive_lambda_event as receive_lambda_event

# Each name is imported on first use, because pytest imports this package at the start of every run
# in a project that has sqsjobs installed.
_MODULE_OF_NAME = {
    "FakeJobs": "fakes",
    "LambdaContext": "lambda_events",
    "fake": "fakes",
    "lambda_event": "lambda_events",
    "mocked_aws": "aws",
    "receive_lambda_event": "lambda_events",
}


def _import_name(name: str) -> Any:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)


if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept a misspelt import.
    __getattr__ = _import_name


def __dir__() -> list[str]:
    return list(_MODULE_OF_NAME)
