"""Everything sqsjobs raises. Each message names the cause and, where there is one, the fix."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqsjobs.core.job import Job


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
    """`dispatch_many` queued only some of its jobs.

    `jobs` were not queued, each for the reason at its index in `errors`. If the input was an
    iterator and dispatching stopped early, `unread` yields what was never taken from it.
    """

    def __init__(
        self, text: str, jobs: list[Job], errors: list[Exception], unread: Iterator[Job]
    ) -> None:
        super().__init__(text)
        self.jobs, self.errors, self.unread = jobs, errors, unread


# Why a job failed, when it raised nothing itself. These reach `failed()` and the failed jobs.


class JobTimeout(BaseException):
    """The run took longer than `timeout`. `except Exception` does not catch it."""


class JobCrashed(Exception):
    """The job's process died."""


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
