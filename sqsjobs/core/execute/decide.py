"""Step 3: from what a run raised to its outcome. This is pure: no clock, no I/O and no chance."""

import zlib

from sqsjobs.core.definition.options import Options
from sqsjobs.core.execute.control_flow import (
    Cancel,
    Delete,
    Fail,
    Release,
    SkipRun,
    TryAgain,
    Unrecognized,
    Wait,
)
from sqsjobs.core.execute.outcomes import Cancelled, Done, Failed, Outcome, Released, Retry, Skipped
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import DispatchError, StoreError, TooManyReleases

DEPLOY_WINDOW_S = 900  # How long an unknown job waits for code that knows it.
LONGEST_BACKOFF_S = 3600


def decide(
    raised: BaseException | None, options: Options, envelope: Envelope, began: float, now: float
) -> Outcome:
    """Return the outcome of a run that began at `began`, and that raised this or else returned."""
    match raised:
        case None | Delete():
            return Done(envelope)
        case SkipRun(reason=reason):
            return Skipped(envelope, reason)
        case Cancel():
            return Cancelled(envelope)
        case Fail(error=error):
            return Failed(envelope, error)
        case Unrecognized(error=error):
            return _wait_for_deploy(envelope, error, now)
        case Release(delay=delay):
            return _release(_after_a_run(envelope, began or now), options, now + delay)
        case Wait(delay=delay):
            return Released(envelope.replace(due_at=now + delay))
        case TryAgain(delay=delay, error=error):
            return _spend_try(_after_a_run(envelope, began or now), options, error, delay, now)
        case _ if is_store_outage(raised):
            pause = 2 + 8 * _jitter(envelope.id, now)
            return Released(envelope.replace(due_at=now + pause), waiting_for=raised)
        case _ if isinstance(raised, options.fail_on):
            return Failed(envelope, raised)
        case _:
            return _spend_try(_after_a_run(envelope, began or now), options, raised, None, now)


def is_store_outage(error: BaseException) -> bool:
    """Whether the store is to blame for this error, so that it must not cost the job a try."""
    if isinstance(error, DispatchError):
        return all(isinstance(each, StoreError) for each in error.errors)
    return isinstance(error, StoreError)


def _after_a_run(envelope: Envelope, began: float) -> Envelope:
    """Start the time of `retry_for`. A job that has run is known, and has hung no worker."""
    first_run_at = envelope.first_run_at or began
    return envelope.replace(first_run_at=first_run_at, unknown_since=0, redrives=0)


def _wait_for_deploy(envelope: Envelope, error: BaseException, now: float) -> Outcome:
    since = envelope.unknown_since or now
    if now - since >= DEPLOY_WINDOW_S:
        return Failed(envelope, error)
    pause = min(max((now - since) / 4, 5), 60)
    due_at = min(now + pause, since + DEPLOY_WINDOW_S)
    return Released(envelope.replace(unknown_since=since, due_at=due_at), waiting_for=error)


def _release(envelope: Envelope, options: Options, due_at: float) -> Outcome:
    if envelope.releases >= options.max_releases:
        text = f"It released itself more than max_releases ({options.max_releases}) times."
        return Failed(envelope, TooManyReleases(text))
    return Released(envelope.replace(releases=envelope.releases + 1, due_at=due_at))


def _spend_try(
    envelope: Envelope, options: Options, error: BaseException, delay: float | None, now: float
) -> Outcome:
    failures = envelope.failures + 1
    due_at = now + (_backoff(options, envelope.id, failures) if delay is None else delay)
    out_of_tries = options.tries is not None and failures >= options.tries
    too_late = options.retry_for is not None and due_at > envelope.first_run_at + options.retry_for
    if out_of_tries or too_late:
        return Failed(envelope, error)
    return Retry(envelope.replace(failures=failures, due_at=due_at), error)


def _backoff(options: Options, job_id: str, failures: int) -> float:
    if options.backoff:
        return options.backoff[min(failures, len(options.backoff)) - 1]
    doubled = min(2.0 ** min(failures - 1, 12), LONGEST_BACKOFF_S)
    return doubled * (1 - _jitter(job_id, failures) / 4)


def _jitter(job_id: str, occasion: float) -> float:
    """Return a number from 0 to 1 that differs between jobs, so that they do not return at once."""
    return zlib.crc32(f"{occasion}{job_id}".encode()) / 2**32
