"""Everything sqsjobs raises. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterator
from typing import Any


class SqsJobsError(Exception):
    """The base of the errors that callers see."""


class ConfigurationError(SqsJobsError):
    """A setting, an argument or the infrastructure has to change before this can work."""


class StoreMissing(ConfigurationError):
    """Something needs the store, and there is none."""


class AppImportError(ConfigurationError):
    """The app's own code raised while it was imported; that error is the cause."""


class DefinitionError(SqsJobsError, TypeError):
    """A job class is declared wrongly."""


class PayloadError(SqsJobsError, ValueError):
    """A job's fields cannot travel in a message, or cannot be read back from one."""


class ServiceError(SqsJobsError):
    """A queue, the store or the bucket did not do what was asked."""


class Unavailable(ServiceError):
    """An outage, throttling or stale credentials: the same call may work later."""


class AccessDenied(ServiceError):
    """The credentials lack a permission."""


class QueueNotFound(ServiceError):
    """The queue does not exist."""


class StoreError(ServiceError):
    """The store refused a call or did not answer. A job then waits, and spends no try."""


class StoreUnavailable(StoreError, Unavailable):
    """The store is down, too slow or too busy."""


class StoreDenied(StoreError, AccessDenied):
    """The credentials may not use the store."""


class DispatchError(SqsJobsError):
    """Of several jobs, only some were queued.

    Attributes:
        jobs: The jobs that were not queued.
        errors: For each of `jobs`, the reason.
        unread: If the input was an iterator and dispatching stopped early, the rest of it.

    Example:
        try:
            dispatch_many(jobs)
        except DispatchError as error:
            not_queued = [*error.jobs, *error.unread]
    """

    def __init__(
        self, text: str, jobs: list[Any], errors: list[Exception], unread: Iterator[Any]
    ) -> None:
        super().__init__(text)
        self.jobs = jobs
        self.errors = errors
        self.unread = unread


# The errors below say why a job failed when it raised nothing itself. They are given to `failed()`,
# and are listed with the failed job.


class JobTimeout(BaseException):
    """The run took longer than `timeout`. `except Exception` does not catch it."""


class JobCrashed(Exception):
    """The job's process died."""


class RecordedError(Exception):
    """Stands for an error that a job raised in another process, and whose class is unknown here."""


class ManuallyFailed(Exception):
    """The job called `fail()`, or `retry()` on its last try, and gave no exception."""


class ModelMissing(SqsJobsError):
    """The row that a `Ref` field names is no longer in the database."""


class TooManyReleases(Exception):
    """The job called `release()` more than `max_releases` times."""


class CannotWait(Exception):
    """A job on a FIFO queue had to wait, and could not do so in its place."""


class UnknownJob(Exception):
    """The message names a job or a feature that this code lacks, or its fields do not fit."""


class UnreadableMessage(Exception):
    """The body is not a job message, or its payload is damaged or gone."""


class Redriven(Exception):
    """SQS gave up on the message: it was received again and again, and never settled."""
