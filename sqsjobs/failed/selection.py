"""Which failed jobs the arguments of `find`, `retry` and `forget` stand for."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TypedDict

from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.connections.base import short_name
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError
from sqsjobs.failed.record import FailedJob

Ids = str | FailedJob | Iterable[str | FailedJob]


class Filters(TypedDict, total=False):
    """The keyword arguments that narrow a choice of failed jobs. A job must match all of them.

    Attributes:
        queue: One queue or several. The default is all of the app's queues.
        job: A job class, or its name with or without the module. `*` matches anything.
        group: A FIFO group or tenant.
        batch: A batch's id.
        error: An exception class, or text to find in the error's type or message.
        since: The earliest time of failure.
        until: The latest time of failure.
    """

    queue: str | Sequence[str] | None
    job: str | type | None
    group: str | None
    batch: str | None
    error: str | type[BaseException] | None
    since: datetime | None
    until: datetime | None


class NamedJobs:
    """The failures that were named by position: as `FailedJob` objects, as keys, or by job id."""

    def __init__(self, ids: Sequence[Ids]) -> None:
        self.is_everything = not ids
        self.jobs_by_key: dict[str, FailedJob] = {}
        self.ids_and_keys: set[str] = set()
        for argument in ids:
            items = [argument] if isinstance(argument, str | FailedJob) else argument
            for item in items:
                if isinstance(item, str):
                    self.ids_and_keys.add(item.strip())
                else:
                    self.jobs_by_key[item.key] = item

    def among(self, jobs: list[FailedJob]) -> list[FailedJob]:
        """Return those of the jobs that were named."""
        if self.is_everything:
            return jobs
        # Letter case is ignored only where no id is exact, since "a" and "A" may be two jobs.
        inexact = {text.lower() for text in self.ids_and_keys - {job.id for job in jobs}}
        return [
            job
            for job in jobs
            if job.key in self.jobs_by_key
            or job.key in inexact
            or job.id in self.ids_and_keys
            or job.id.lower() in inexact
        ]

    def missing_from(self, jobs: list[FailedJob]) -> list[str]:
        """Return the ids and keys that were named, but belong to none of the jobs."""
        found_keys = {job.key for job in jobs}
        found_names = found_keys | {job.id.lower() for job in jobs}
        missing = [job.id for key, job in self.jobs_by_key.items() if key not in found_keys]
        missing += [text for text in self.ids_and_keys if text.lower() not in found_names]
        return sorted(missing)


def queues_in(filters: Filters) -> list[str]:
    """Return the queues that the `queue` filter names, or raise `ConfigurationError`."""
    named = filters.get("queue") or ()
    if isinstance(named, str):
        named = [named]
    try:
        return [queue_reference(queue) for queue in named]
    except ValueError as error:
        raise ConfigurationError(f"{error}.") from None


def matcher(filters: Filters) -> Callable[[FailedJob], bool]:
    """Return a function that says whether a failed job matches all the filters.

    Raises:
        TypeError: One of the filters does not exist.
    """
    for name in filters.keys() - Filters.__optional_keys__:
        raise TypeError(f"There is no filter {name!r}. Use {', '.join(Filters.__annotations__)}.")
    queues = {short_name(queue) for queue in queues_in(filters)}
    job = filters.get("job") or "*"
    job_name = (job if isinstance(job, str) else registry.name_of(job)).strip().lower()
    job_patterns = [job_name, f"*.{job_name}"]
    error = filters.get("error") or ""
    error_text = (error if isinstance(error, str) else error.__name__).strip().lower()
    since = filters.get("since")
    until = filters.get("until")

    def matches(failed: FailedJob) -> bool:
        return (
            (not queues or failed.queue in queues)
            and any(fnmatchcase(failed.job.lower(), pattern) for pattern in job_patterns)
            and error_text in failed.error.lower()
            and filters.get("group") in (None, failed.group)
            and filters.get("batch") in (None, failed.batch)
            and (not since or failed.failure.at >= since.timestamp())
            and (not until or failed.failure.at <= until.timestamp())
        )

    return matches
