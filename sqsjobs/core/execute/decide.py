"""Step 3: from what happened to what follows. Pure: no clock, no I/O, no chance."""

import zlib
from typing import NamedTuple

from sqsjobs.core.definition.options import Options
from sqsjobs.core.execute.control_flow import Delete, Fail, Release, TryAgain, Unrecognized, Wait
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import TooManyReleases

DEPLOY_WINDOW = 900  # how long an unknown job waits for code that knows it
LONGEST_BACKOFF = 3600


class Done(NamedTuple):
    envelope: Envelope


class Released(NamedTuple):
    """It runs again at `envelope.due_at`, with no try spent."""

    envelope: Envelope
    lacking: BaseException | None = None  # what it needs a deploy for


class Retry(NamedTuple):
    """It runs again at `envelope.due_at`."""

    envelope: Envelope
    error: BaseException


class Failed(NamedTuple):
    envelope: Envelope
    error: BaseException


Outcome = Done | Released | Retry | Failed


def decide(
    happened: BaseException | None, options: Options, envelope: Envelope, began: float, now: float
) -> Outcome:
    match happened:
        case None | Delete():
            return Done(envelope)
        case Fail(error=error):
            return Failed(envelope, error)
        case Unrecognized(error=error):
            return _await_deploy(envelope, error, now)
        case Release(delay=delay):
            return _release(_has_run(envelope, began), options, now + delay)
        case Wait(delay=delay):
            return Released(envelope.replace(due_at=now + delay))
        case TryAgain(delay=delay, error=error):
            return _spend_try(_has_run(envelope, began), options, error, delay, now)
        case _ if isinstance(happened, options.fail_on):
            return Failed(envelope, happened)
        case _:
            return _spend_try(_has_run(envelope, began), options, happened, None, now)


def _has_run(envelope: Envelope, began: float) -> Envelope:
    return envelope.replace(
        first_run_at=envelope.first_run_at or began, unknown_since=0, redrives=0
    )


def _await_deploy(envelope: Envelope, error: BaseException, now: float) -> Outcome:
    since = envelope.unknown_since or now
    if now - since >= DEPLOY_WINDOW:
        return Failed(envelope, error)
    pause = min(max((now - since) / 4, 5), 60)
    due_at = min(now + pause, since + DEPLOY_WINDOW)
    return Released(envelope.replace(unknown_since=since, due_at=due_at), error)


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


def _backoff(options: Options, id: str, failures: int) -> float:
    if options.backoff:
        return options.backoff[min(failures, len(options.backoff)) - 1]
    jitter = zlib.crc32(f"{failures}{id}".encode()) / 2**32
    return min(2.0 ** min(failures - 1, 12), LONGEST_BACKOFF) * (1 - jitter / 4)
