"""For your tests: a fake that uses the real codec and core, moto, and Lambda events."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqsjobs.testing.aws import mocked_aws as mocked_aws
    from sqsjobs.testing.fakes import FakeJobs as FakeJobs
    from sqsjobs.testing.fakes import fake as fake
    from sqsjobs.testing.lambda_events import LambdaContext as LambdaContext
    from sqsjobs.testing.lambda_events import lambda_event as lambda_event
    from sqsjobs.testing.lambda_events import receive_lambda_event as receive_lambda_event

# On first use: pytest imports this package in every project that has sqsjobs installed.
_PUBLIC = {
    "FakeJobs": "fakes",
    "LambdaContext": "lambda_events",
    "fake": "fakes",
    "lambda_event": "lambda_events",
    "mocked_aws": "aws",
    "receive_lambda_event": "lambda_events",
}


def _load(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)


if not TYPE_CHECKING:
    __getattr__ = _load
