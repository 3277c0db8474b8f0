"""Finding, retrying and forgetting failed jobs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

from sqsjobs import connections
from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.connections.base import short_name
from sqsjobs.connections.sender import OutgoingMessage
from sqsjobs.core import extensions
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.options import Options
from sqsjobs.errors import ConfigurationError
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.scan import Progress, Scan, app_queues, empty_among, sources_by_dead_letters


class Filters(TypedDict, total=False):
    queue: str | Sequence[str] | None  # else the queues that the app's jobs name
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
        self.missing: list[str] = []  # ids that were asked for and not found
        self.errors: dict[FailedJob, Exception] = {}  # found, but left as they were


Ids = str | FailedJob | Iterable[str | FailedJob]
Action = Callable[[Scan, list[FailedJob]], Mapping[FailedJob, Exception]]


def find(*ids: Ids, progress: Progress | None = None, **filters: Unpack[Filters]) -> Found:
    return _act(ids, filters, progress, lambda scan, jobs: {})


def retry(
    *ids: Ids,
    all: bool = False,
    rate: float | None = None,
    progress: Progress | None = None,
    **filters: Unpack[Filters],
) -> Found:
    """Queue them again, at most `rate` a second, with the same ids and fresh tries."""
    _require_choice(ids, all, filters)
    return _act(ids, filters, progress, lambda scan, jobs: scan.move(jobs, _revived, rate))


def forget(
    *ids: Ids, all: bool = False, progress: Progress | None = None, **filters: Unpack[Filters]
) -> Found:
    """Delete them for good."""
    _require_choice(ids, all, filters)
    return _act(ids, filters, progress, lambda scan, jobs: scan.delete(jobs))


def _act(ids: Sequence[Ids], filters: Filters, progress: Progress | None, action: Action) -> Found:
    for name in filters.keys() - Filters.__optional_keys__:
        raise TypeError(f"There is no filter {name!r}. Use {', '.join(Filters.__annotations__)}.")
    chosen = [
        one for each in ids for one in ([each] if isinstance(each, str | FailedJob) else each)
    ]
    wanted = {(one if isinstance(one, str) else one.id).strip().lower(): one for one in chosen}
    connection, found, matches = connections.get(), Found(), matcher(filters)
    theirs = [one.queue for one in chosen if isinstance(one, FailedJob)]
    queues = _queues(filters) or dict.fromkeys(app_queues(connection) + theirs)
    places = sources_by_dead_letters(connection, queues)
    for dead_letters in empty_among(connection, places):
        del places[dead_letters]
    for dead_letters, sources in places.items():
        with Scan(connection, dead_letters, sources, progress) as scan:
            jobs = [j for j in scan.gather() if (not ids or j.id.lower() in wanted) and matches(j)]
            found.errors |= action(scan, jobs)
        found += jobs
        found.complete &= scan.complete
    found.missing = sorted(wanted.keys() - {job.id.lower() for job in found})
    found[:] = sorted((j for j in found if j not in found.errors), key=lambda j: -j.failure.at)
    return found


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
    envelope, cls = job.envelope.with_fresh_tries(), registry.find(job.job)
    for feature in extensions.active(registry.options_of(cls) if cls else Options(), envelope.uses):
        envelope = feature.on_failed_job_retried(envelope)
    return job.as_outgoing(envelope)
