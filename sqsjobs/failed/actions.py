"""Finding, retrying and forgetting failed jobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

from sqsjobs import connections
from sqsjobs.connections.base import Connection
from sqsjobs.connections.sender import OutgoingMessage
from sqsjobs.core import extensions
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError
from sqsjobs.failed.coverage import Coverage
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.scan import Progress, Scan, app_queues, empty_among, sources_by_dead_letters
from sqsjobs.failed.selection import Filters, Ids, NamedJobs, matcher, queues_in

Action = Callable[[Scan, list[FailedJob]], Mapping[FailedJob, Exception]]
"""Does something to the jobs that a scan holds, and returns the error of each that it could not."""


class Found(list[FailedJob]):
    """The failed jobs that were found, or acted on, newest first.

    Attributes:
        complete: Whether the scan accounted for every message. On SQS this can be false for a
            minute after jobs were retried or forgotten, because its counts still include them.
        held_elsewhere: Whether the scan was incomplete because another reader was holding messages.
        missing: The ids and keys that were asked for and not found.
        errors: The jobs that were found but could not be retried or deleted, each with its error.
            They are still failed jobs, and are not in the list.

    Example:
        retried = sqsjobs.failed.retry(all=True)
        if retried.errors or retried.held_elsewhere:
            print("Some jobs are left. Try again later.")
    """

    def __init__(self) -> None:
        self.complete = True
        self.held_elsewhere = False
        self.missing: list[str] = []
        self.errors: dict[FailedJob, Exception] = {}


def find(*ids: Ids, progress: Progress | None = None, **filters: Unpack[Filters]) -> Found:
    """List failed jobs, and change nothing.

    Args:
        ids: Failed jobs or their keys, each of which means that one failure, or job ids, each
            of which means every failure of that job. With none, the filters alone decide.
        progress: Called as the scan goes on, with the stage, the number done and the total.
        filters: Any of `queue`, `job`, `group`, `batch`, `error`, `since` and `until`. A job must
            match all that are given. See `Filters`.

    Returns:
        The jobs, newest first. Its `complete` says whether the scan saw everything.

    Raises:
        QueueNotFound: A queue in the `queue` filter does not exist, or none of the app's does.
        ConfigurationError: Such a queue has no dead-letter queue, or its name is not valid.
        ServiceError: A dead-letter queue cannot be read.

    Example:
        timeouts = sqsjobs.failed.find(job=SendInvoice, error=TimeoutError)
    """
    return _scan_and_apply(lambda scan, jobs: {}, ids, filters, progress)


def retry(
    *ids: Ids,
    all: bool = False,
    rate: float | None = None,
    progress: Progress | None = None,
    **filters: Unpack[Filters],
) -> Found:
    """Queue failed jobs again, with the same ids and fresh tries.

    A job leaves the dead-letter queue only after it has been queued, so a crash loses nothing.

    Args:
        ids: As for `find`.
        all: Retry every failed job. This is required if there are no ids and no filters.
        rate: The most jobs to queue in a second. The default is no limit.
        progress: As for `find`.
        filters: As for `find`.

    Returns:
        The jobs that were queued. Any that could not be are in its `errors`.

    Raises:
        ConfigurationError: Nothing says which jobs to retry.
        SqsJobsError: As for `find`.

    Example:
        sqsjobs.failed.retry(error=TimeoutError, rate=50)
    """

    def queue_again(scan: Scan, jobs: list[FailedJob]) -> Mapping[FailedJob, Exception]:
        return scan.move(jobs, _retry_message, rate)

    _require_choice(ids, all, filters)
    return _scan_and_apply(queue_again, ids, filters, progress)


def forget(
    *ids: Ids, all: bool = False, progress: Progress | None = None, **filters: Unpack[Filters]
) -> Found:
    """Delete failed jobs for good.

    Args:
        ids: As for `find`.
        all: Delete every failed job. This is required if there are no ids and no filters.
        progress: As for `find`.
        filters: As for `find`.

    Returns:
        The jobs that were deleted. Any that could not be are in its `errors`.

    Raises:
        ConfigurationError: Nothing says which jobs to delete.
        SqsJobsError: As for `find`.

    Example:
        timeouts = sqsjobs.failed.find(error=TimeoutError)
        sqsjobs.failed.forget(timeouts)  # A job that has failed again since is left alone.
    """
    _require_choice(ids, all, filters)
    return _scan_and_apply(Scan.delete, ids, filters, progress)


def _scan_and_apply(
    action: Action, ids: Sequence[Ids], filters: Filters, progress: Progress | None
) -> Found:
    matches = matcher(filters)
    named = NamedJobs(ids)
    connection = connections.get()
    to_scan = _dead_letters_to_scan(connection, named, filters)
    for dead_letters in empty_among(connection, to_scan):
        del to_scan[dead_letters]

    result = Found()
    chosen: list[FailedJob] = []
    for dead_letters, sources in to_scan.items():
        with Scan(connection, dead_letters, sources, progress) as scan:
            jobs = [job for job in named.among(scan.read_all()) if matches(job)]
            result.errors |= action(scan, jobs)
        chosen += jobs
        result.complete &= scan.coverage is Coverage.COMPLETE
        result.held_elsewhere |= scan.coverage is Coverage.HELD_ELSEWHERE
    result.missing = named.missing_from(chosen)
    result.extend(job for job in chosen if job not in result.errors)
    result.sort(key=lambda job: job.failure.at, reverse=True)
    return result


def _dead_letters_to_scan(
    connection: Connection, named: NamedJobs, filters: Filters
) -> dict[str, list[str]]:
    """Return the dead-letter queues to scan, each with the queues whose failed jobs go to it."""
    if filters.get("queue"):
        return sources_by_dead_letters(connection, queues_in(filters))
    to_scan = {}
    if named.is_everything or named.ids_and_keys:
        to_scan = sources_by_dead_letters(connection, app_queues(connection))
    for job in named.jobs_by_key.values():
        dead_letters = job.copies[0].queue
        to_scan[dead_letters] = list(dict.fromkeys(job.sources + to_scan.get(dead_letters, [])))
    return to_scan


def _require_choice(ids: Sequence[Ids], all: bool, filters: Filters) -> None:
    # A blank filter matches everything, so it must not count as a choice.
    values = (value.strip() if isinstance(value, str) else value for value in filters.values())
    if not (ids or all or any(values)):
        raise ConfigurationError("Say which failed jobs: give ids, a filter, or all.")


def _retry_message(job: FailedJob) -> OutgoingMessage:
    envelope = job.envelope.with_fresh_tries()
    for extension in extensions.for_job(registry.options_by_name(job.job), envelope.uses).values():
        envelope = extension.on_failed_job_retried(envelope)
    return job.as_outgoing(envelope)
