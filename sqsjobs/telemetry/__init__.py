"""Traces, metrics and log fields. A part that is not in use is not imported."""

import logging
import sys
from functools import cache
from typing import Any

from sqsjobs import events, settings
from sqsjobs.core.execute.delivery import current_delivery

FLUSH_SECONDS = 2


def start() -> None:
    """For a process that runs jobs, once the app is imported. It may be called again."""
    _name_jobs_on_log_records()
    if settings.current().emf:
        from sqsjobs.telemetry.emf import write_line

        events.off(write_line)
        events.on(events.JobSettled)(write_line)


def is_buffered() -> bool:
    """Whether the app uses an SDK that sends from a background thread."""
    return "opentelemetry.sdk.trace" in sys.modules or "sentry_sdk" in sys.modules


def flush() -> None:
    """Send what those SDKs hold, before this process is frozen or killed."""
    if "opentelemetry.sdk.trace" in sys.modules:
        provider = sys.modules["opentelemetry.trace"].get_tracer_provider()
        if hasattr(provider, "force_flush"):  # else none was set
            provider.force_flush(FLUSH_SECONDS * 1000)
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.flush(FLUSH_SECONDS)


@cache
def _name_jobs_on_log_records() -> None:
    # Not a record factory: logging would then raise at the app's own `extra={"job_id": ...}`.
    make_record = logging.Logger.makeRecord

    def with_job(*arguments: Any, **named: Any) -> logging.LogRecord:
        record = make_record(*arguments, **named)
        if delivery := current_delivery.get(None):
            record.__dict__.setdefault("job_id", delivery.envelope.id)
            record.__dict__.setdefault("job_name", delivery.envelope.job)
        return record

    logging.Logger.makeRecord = with_job  # type: ignore[method-assign]
