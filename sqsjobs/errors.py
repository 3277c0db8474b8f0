"""Everything sqsjobs raises. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterator
from typing import Any


class SqsJobsError(Exception):
    """The base of the errors that calls to sqsjobs raise.

    Example:
        try:
            SendInvoice(order_id=42).dispatch()
        except SqsJobsError as error:
            log.warning("The invoice was not queued: %s", error)
    """


class ConfigurationError(SqsJobsError):
    """A setting, an argument or the infrastructure has to change before this can work."""


class StoreMissing(ConfigurationError):
    """A feature needs the store, which is turned off or has not been provisioned."""


class AppImportError(ConfigurationError):
    """Importing the app raised an error, which is this one's `__cause__`."""


class DefinitionError(SqsJobsError, TypeError):
    """A job class is declared wrongly."""


class PayloadError(SqsJobsError, ValueError):
    """A job's fields cannot be put in a message, or cannot be read back from one."""


class ServiceError(SqsJobsError):
    """A queue, the store or the bucket did not do what was asked."""


class Unavailable(ServiceError):
    """The service is down or throttling, or the credentials are stale. Try again later."""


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
    """Several jobs were dispatched together, and some of them were not queued.

    Args:
        text: The error's message.
        jobs: The jobs that were not queued. This and the next two are also attributes.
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
    """The run took longer than the job's `timeout`.

    It is not an `Exception`, so that a job's own `except Exception` cannot swallow it.

    Example:
        class ExportReport(Job):
            tries = 3
            fail_on = (JobTimeout,)  # Retry other errors, but not a timeout.
    """


class JobCrashed(Exception):
    """The job's process died while it ran, as when it is killed for using too much memory."""


class RecordedError(Exception):
    """Stands for an error that a job raised in another process, and whose class is unknown here."""


class ManuallyFailed(Exception):
    """The job called `fail()`, or `retry()` on its last try, and gave no exception."""


class ModelMissing(SqsJobsError):
    """The row that a `Ref` field names is no longer in the database."""


class TooManyReleases(Exception):
    """The job called `release()` more than `max_releases` times."""


class CannotWait(Exception):
    """A FIFO job had to wait, but there is no store or its queue would not keep it that long."""


class UnknownJob(Exception):
    """The message names a job or a feature that this code lacks, or its fields do not fit."""


class UnreadableMessage(Exception):
    """The body is not a job message, or its payload is damaged or gone."""


class Redriven(Exception):
    """The queue moved the message to the dead-letter queue after too many receives."""
