"""The log line for a run."""

import logging
from typing import Any

from sqsjobs._util.logs import log
from sqsjobs._util.tracebacks import users_frames
from sqsjobs.events import JobDone, JobEvent, JobFailed, JobReleased, JobRetrying, JobSettled

OUTCOMES: dict[type[JobSettled], str] = {
    JobDone: "done",
    JobReleased: "released",
    JobRetrying: "retry",
    JobFailed: "failed",
}
_LEVELS = {"running": logging.DEBUG, "retry": logging.WARNING, "failed": logging.ERROR}


def log_job(event: JobEvent) -> None:
    """The line for a run's start or its outcome. Its fields are the record's `sqsjobs`."""
    outcome = OUTCOMES[type(event)] if isinstance(event, JobSettled) else "running"
    level = _LEVELS.get(outcome, logging.INFO)
    if not log.isEnabledFor(level):
        return
    fields: dict[str, Any] = {
        "outcome": outcome,
        "job": event.job,
        "id": event.id,
        "queue": event.queue,
        "attempt": event.attempts,
    }
    trace = None
    if isinstance(event, JobSettled):
        fields["duration_ms"] = round(event.seconds * 1000, 2)
        if event.delay:
            fields["delay_s"] = round(event.delay, 2)
        if (error := event.error) is not None:
            fields["error"] = type(error).__name__
            trace = type(error), error, users_frames(error)
    # Made by hand because finding the caller's frame would be a third of the line's cost.
    words = (outcome.upper(), event.job, event.id)
    record = log.makeRecord(log.name, level, "sqsjobs", 0, "%s %s %s", words, trace)
    record.sqsjobs = fields
    log.handle(record)
