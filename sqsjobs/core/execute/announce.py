"""Telling the log, the listeners and the metrics that a run has started or ended."""

import logging
from typing import Any

from sqsjobs import events
from sqsjobs._util.logs import log, write_info_directly
from sqsjobs._util.tracebacks import users_frames
from sqsjobs.connections.base import short_name
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import (
    NAMES,
    Cancelled,
    Done,
    Failed,
    Outcome,
    Released,
    Retry,
    Skipped,
)
from sqsjobs.core.execute.runtime_hooks import Report
from sqsjobs.errors import UnknownJob

_EVENTS: dict[type[Outcome], type[events.JobSettled]] = {
    Done: events.JobDone,
    Retry: events.JobRetrying,
    Released: events.JobReleased,
    Failed: events.JobFailed,
    Skipped: events.JobSkipped,
    Cancelled: events.JobCancelled,
}
OUTCOMES = {event: NAMES[outcome] for outcome, event in _EVENTS.items()}
"""The name of the outcome that each class of event stands for."""

_LOG_LEVELS = {"running": logging.DEBUG, "retry": logging.WARNING, "failed": logging.ERROR}


def announce_start(delivery: Delivery) -> None:
    """Say that `handle()` is about to be called."""
    if not (log.isEnabledFor(logging.DEBUG) or events.has_listeners(events.JobStarted)):
        return
    envelope = delivery.envelope
    queue = short_name(delivery.message.queue)
    event = events.JobStarted(envelope.id, envelope.job, queue, delivery.attempts)
    _log_event(event, "running")
    events.emit(event)


def announce_outcome(delivery: Delivery, outcome: Outcome) -> None:
    """Say how the delivery ended. Nothing that goes wrong here changes that."""
    if isinstance(outcome, Released):
        if outcome.waiting_for is not None:
            what = "a deploy" if isinstance(outcome.waiting_for, UnknownJob) else "the store"
            log.warning("Job %s waits for %s. %s", outcome.envelope.id, what, outcome.waiting_for)
        if not delivery.started_at:  # The message only went back to its queue.
            return
    event = _event_for(delivery, outcome)
    name = NAMES[type(outcome)]
    delivery.runtime.report(Report(event.job, name, event.seconds, event.waited))
    try:
        _log_event(event, name)
    except Exception:  # Lambda's log handler lets out whatever formatting an odd error raises.
        log.error("Job %s ended as %s, and the details could not be logged.", event.id, name)
    try:
        events.emit(event)
    except delivery.runtime.not_job_errors:
        raise
    except BaseException:  # `emit` catches only Exception, and a listener may call sys.exit().
        log.exception("A %s listener raised", type(event).__name__)


def has_listeners(outcome: Outcome) -> bool:
    """Whether announcing this outcome would run any of the app's code."""
    return events.has_listeners(_EVENTS[type(outcome)])


def _event_for(delivery: Delivery, outcome: Outcome) -> events.JobSettled:
    envelope = delivery.envelope
    due_at = envelope.due_at or envelope.queued_at or delivery.message.sent_at
    ended_at = delivery.started_at + delivery.seconds
    runs_again = isinstance(outcome, Retry | Released)
    reason = {"reason": outcome.reason} if isinstance(outcome, Skipped) else {}
    return _EVENTS[type(outcome)](
        id=envelope.id,
        job=envelope.job,
        queue=short_name(delivery.message.queue),
        attempts=delivery.attempts,
        seconds=delivery.seconds,
        waited=max(delivery.started_at - due_at, 0),
        delay=max(outcome.envelope.due_at - ended_at, 0) if runs_again else 0,
        error=outcome.error if isinstance(outcome, Retry | Failed) else None,
        **reason,
    )


def _log_event(event: events.JobEvent, outcome: str) -> None:
    """Log one line. The formatters in `_util/logs.py` find its fields in `record.sqsjobs`."""
    level = _LOG_LEVELS.get(outcome, logging.INFO)
    if not log.isEnabledFor(level):
        return
    fields: dict[str, Any] = {
        "outcome": outcome,
        "job": event.job,
        "id": event.id,
        "queue": event.queue,
        "attempt": event.attempts,
    }
    exc_info = None
    if isinstance(event, events.JobSettled):
        fields["duration_ms"] = round(event.seconds * 1000, 2)
        if event.delay:
            fields["delay_s"] = round(event.delay, 2)
        if isinstance(event, events.JobSkipped):
            fields["reason"] = event.reason
        if event.error is not None:
            fields["error"] = type(event.error).__name__
            exc_info = (type(event.error), event.error, users_frames(event.error))
    if level == logging.INFO and write_info_directly(fields):
        return
    # `log.log` would look up the caller's frame, which is slow.
    words = (outcome.upper(), event.job, event.id)
    record = log.makeRecord(log.name, level, "sqsjobs", 0, "%s %s %s", words, exc_info)
    record.sqsjobs = fields
    log.handle(record)
