"""Finding, retrying and forgetting failed jobs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

from sqsjobs import connections
from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.connections.base import Connection, short_name
from sqsjobs.connections.sender import OutgoingMessage
from sqsjobs.core import extensions
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.scan import Progress, Scan, app_queues, empty_among, sources_by_dead_letters


class Filters(TypedDict, total=False):
    queue: str | Sequence[str] | None  # else all of the app's queues
    job: str | type | None  # a class, its name with or without the module, or a * pattern
    group: str | None
    batch: str | None
    error: str | type[BaseException] | None  # found in the error's type or text
    since: datetime | None
    until: datetime | None


class Found(list[FailedJob]):
    """The jobs that were found, or acted on, newest first."""

    def __init__(self) -> None:
        self.complete = True  # False: the scan missed some, as someone else was holding them
        self.missing: list[str] = []  # what was asked for and not found, by id or key
        self.errors: dict[FailedJob, Exception] = {}  # found, but left as they were


Ids = str | FailedJob | Iterable[str | FailedJob]
Action = Callable[[Scan, list[FailedJob]], Mapping[FailedJob, Exception]]


def find(*ids: Ids, progress: Progress | None = None, **filters: Unpack[Filters]) -> Found:
    """List failed jobs, and change nothing.

    Args:
        ids: Failed jobs or their keys, each of which means that one failure, or job ids, each
            of which means every failure of that job. With none, the filters alone decide.
        progress: Called as the scan goes on.
        filters: See `Filters`.

    Raises:
        QueueNotFound: A queue in the `queue` filter does not exist, or none of the app's does.

    Example:
        timeouts = sqsjobs.failed.find(job=SendInvoice, error=TimeoutError)
    """
    return _act(ids, filters, progress, lambda scan, jobs: {})


def retry(
    *ids: Ids,
    all: bool = False,
    rate: float | None = None,
    progress: Progress | None = None,
    **filters: Unpack[Filters],
) -> Found:
    """Queue them again, at most `rate` a second, with the same ids and fresh tries.

    It takes the arguments of `find`, or `all=True` for every failed job.

    Raises:
        ConfigurationError: Nothing says which jobs.

    Example:
        sqsjobs.failed.retry(timeouts, rate=50)
    """
    _require_choice(ids, all, filters)
    return _act(ids, filters, progress, lambda scan, jobs: scan.move(jobs, _revived, rate))


def forget(
    *ids: Ids, all: bool = False, progress: Progress | None = None, **filters: Unpack[Filters]
) -> Found:
    """Delete them for good. It takes the arguments of `find`, or `all=True` for every failed job.

    Raises:
        ConfigurationError: Nothing says which jobs.

    Example:
        sqsjobs.failed.forget(timeouts)  # A job that has failed again since is left alone.
    """
    _require_choice(ids, all, filters)
    return _act(ids, filters, progress, lambda scan, jobs: scan.delete(jobs))


def _act(ids: Sequence[Ids], filters: Filters, progress: Progress | None, action: Action) -> Found:
    for name in filters.keys() - Filters.__optional_keys__:
        raise TypeError(f"There is no filter {name!r}. Use {', '.join(Filters.__annotations__)}.")
    choice = _Choice(ids)
    connection = connections.get()
    matches = matcher(filters)
    places = _places(connection, choice, filters)
    for dead_letters in empty_among(connection, places):
        del places[dead_letters]
    found = Found()
    for dead_letters, sources in places.items():
        with Scan(connection, dead_letters, sources, progress) as scan:
            jobs = [job for job in choice.among(scan.gather()) if matches(job)]
            found.errors |= action(scan, jobs)
        found += jobs
        found.complete &= scan.complete
    found.missing = choice.missing_from(found)
    found[:] = sorted((j for j in found if j not in found.errors), key=lambda j: -j.failure.at)
    return found


class _Choice:
    """The failures that the positional arguments of `find`, `retry` or `forget` stand for."""

    def __init__(self, ids: Sequence[Ids]) -> None:
        self.is_everything = not ids
        self.failures: dict[str, FailedJob] = {}  # by key
        self.typed: set[str] = set()  # ids and keys
        for argument in ids:
            for one in [argument] if isinstance(argument, str | FailedJob) else argument:
                if isinstance(one, str):
                    self.typed.add(one.strip())
                else:
                    self.failures[one.key] = one

    def among(self, jobs: list[FailedJob]) -> list[FailedJob]:
        if self.is_everything:
            return jobs
        # Letter case is ignored only where no id is exact, since "a" and "A" may be two jobs.
        inexact = {text.lower() for text in self.typed - {job.id for job in jobs}}
        return [
            job
            for job in jobs
            if job.key in self.failures
            or job.key in inexact
            or job.id in self.typed
            or job.id.lower() in inexact
        ]

    def missing_from(self, jobs: list[FailedJob]) -> list[str]:
        keys = {job.key for job in jobs}
        names = keys | {job.id.lower() for job in jobs}
        gone = [job.id for key, job in self.failures.items() if key not in keys]
        return sorted(gone + [text for text in self.typed if text.lower() not in names])


def _places(connection: Connection, choice: _Choice, filters: Filters) -> dict[str, list[str]]:
    """The dead-letter queues to scan, each with the queues that lead to it."""
    if filters.get("queue"):
        return sources_by_dead_letters(connection, _queues(filters))
    places = {}
    if choice.is_everything or choice.typed:
        places = sources_by_dead_letters(connection, app_queues(connection))
    for job in choice.failures.values():
        dead_letters = job.copies[0].queue
        places[dead_letters] = list(dict.fromkeys(job.sources + places.get(dead_letters, [])))
    return places


def _require_choice(ids: Sequence[Ids], all: bool, filters: Filters) -> None:
    chosen = (value.strip() if isinstance(value, str) else value for value in filters.values())
    if not (ids or all or any(chosen)):
        raise ConfigurationError("Say which failed jobs: give ids, a filter, or all.")


def _queues(filters: Filters) -> list[str]:
    named = filters.get("queue") or ()
    try:
        return [queue_reference(queue) for queue in ([named] if isinstance(named, str) else named)]
    except ValueError as error:
        raise ConfigurationError(f"{error}.") from None


def matcher(filters: Filters) -> Callable[[FailedJob], bool]:
    queues = set(map(short_name, _queues(filters)))
    job, error = filters.get("job") or "*", filters.get("error") or ""
    name = (job if isinstance(job, str) else registry.name_of(job)).strip().lower()
    words = (error if isinstance(error, str) else error.__name__).strip().lower()
    since, until = filters.get("since"), filters.get("until")
    return lambda failed: (
        (not queues or failed.queue in queues)
        and any(fnmatchcase(failed.job.lower(), pattern) for pattern in (name, f"*.{name}"))
        and words in failed.error.lower()
        and filters.get("group") in (None, failed.group)
        and filters.get("batch") in (None, failed.batch)
        and (not since or failed.failure.at >= since.timestamp())
        and (not until or failed.failure.at <= until.timestamp())
    )


def _revived(job: FailedJob) -> OutgoingMessage:
    envelope = job.envelope.with_fresh_tries()
    for extension in extensions.for_job(registry.options_by_name(job.job), envelope.uses).values():
        envelope = extension.on_failed_job_retried(envelope)
    return job.as_outgoing(envelope)
