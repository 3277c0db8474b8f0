"""Traces, metrics and the job's fields on log records.

Tracing and CloudWatch metrics are imported only if the app uses them, to keep start-up quick.
"""

import inspect
import logging
import sys
from functools import cache
from typing import Any

from sqsjobs import events, settings
from sqsjobs.core.execute.delivery import current_delivery

FLUSH_TIMEOUT_S = 2


def start() -> None:
    """Put the running job on log records, and turn CloudWatch metrics on if they are configured.

    The worker and the Lambda handler call this in each process that runs jobs, after they have
    imported the app. Calling it again is harmless.

    Raises:
        ConfigurationError: A setting is not valid.

    Example:
        discovery.load_app()
        telemetry.start()
    """
    _install_record_factory()
    if settings.current().emf:
        from sqsjobs.telemetry.emf import write_line

        events.off(write_line)
        events.on(events.JobSettled)(write_line)


def is_buffered() -> bool:
    """Return whether the app uses OpenTelemetry or Sentry, which send in the background."""
    return "opentelemetry.sdk.trace" in sys.modules or "sentry_sdk" in sys.modules


def flush() -> None:
    """Send what OpenTelemetry and Sentry have buffered, before the process is frozen or killed.

    It waits up to `FLUSH_TIMEOUT_S` for each of them.
    """
    if "opentelemetry.sdk.trace" in sys.modules:
        provider = sys.modules["opentelemetry.trace"].get_tracer_provider()
        # Until the app sets a provider, there is a placeholder that has nothing to flush.
        if hasattr(provider, "force_flush"):
            provider.force_flush(FLUSH_TIMEOUT_S * 1000)
    sentry = sys.modules.get("sentry_sdk")
    if sentry:
        sentry.flush(FLUSH_TIMEOUT_S)


@cache
def _install_record_factory() -> None:
    """Add `job_id` and `job_name` to every record that is logged while a job runs.

    A filter would not do, because it would miss the loggers and handlers that are created later.
    """
    earlier_factory = logging.getLogRecordFactory()

    def create_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = earlier_factory(*arguments, **options)
        delivery = current_delivery.get(None)
        if delivery:
            job_fields = {"job_id": delivery.envelope.id, "job_name": delivery.envelope.job}
            record.__dict__ = _RecordAttributes(job_fields | record.__dict__)
        return record

    logging.setLogRecordFactory(create_record)


class _RecordAttributes(dict[str, Any]):
    """The attributes of a log record, in which the app's `extra` may replace the job's fields.

    `Logger.makeRecord` raises KeyError if a key of `extra` is already in the record. An app that
    logs with `extra={"job_id": ...}` would then fail inside a job, so that one check is told that
    the job's fields are absent. Formatters and filters see an ordinary dictionary.
    """

    def __contains__(self, name: object) -> bool:
        if name in ("job_id", "job_name"):
            frame = inspect.currentframe()
            if frame and frame.f_back and frame.f_back.f_code.co_name == "makeRecord":
                return False
        return super().__contains__(name)
