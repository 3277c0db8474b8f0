"""What a job class declares: its options, and the methods that it may override.

The rest of the core knows jobs by this class. Users subclass `Job` (in `core/job.py`), which adds
the methods that call into the core.
"""

from collections.abc import Awaitable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NoReturn

from pydantic import BaseModel, ConfigDict

from sqsjobs._util.durations import Duration


class _NoDelay(int):
    """The default for `delay`. It is 0, and explains itself to those who call it as in Celery."""

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("delay is an option, not a method. Queue the job with dispatch().")


class JobBase(BaseModel):
    """The options and overridable methods of a job. Subclass `sqsjobs.Job`, and not this."""

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    queue: ClassVar[str | None] = None
    """The queue's name, URL or ARN. The default is `SQSJOBS_QUEUE`."""
    connection: ClassVar[str | None] = None
    """The connection's name or URL. The default is `SQSJOBS_CONNECTION`."""
    delay: ClassVar[Duration | None] = _NoDelay()
    """How long to wait before the first run."""
    tries: ClassVar[int] = 1
    """How many runs may end in an exception, a timeout or a crash."""
    backoff: ClassVar[Duration | Sequence[Duration] | None] = None
    """The wait before each retry. The last one repeats. By default it doubles from a second."""
    retry_for: ClassVar[Duration | None] = None
    """Keep retrying until this long after the first run."""
    timeout: ClassVar[Duration] = 60
    """The longest that one run may take, up to 11 hours."""
    fail_on: ClassVar[type[BaseException] | Sequence[type[BaseException]]] = ()
    """Exception types that fail the job for good, whatever tries are left."""
    max_releases: ClassVar[int] = 1000
    """How often the job may call `release()`."""
    after_commit: ClassVar[bool] = True
    """Whether a dispatch inside a database transaction waits for the commit."""
    job_name: ClassVar[str | None] = None
    """The job's name in its message. The default is `module.Class`."""
    former_names: ClassVar[Sequence[str]] = ()
    """Earlier names, under which messages may still be queued."""
    unique_for: ClassVar[Duration | None] = None
    """While one such job is queued or running, and at most this long, drop others like it."""
    debounce: ClassVar[Duration | None] = None
    """Wait this long, and skip the job if a later one like it has been queued."""
    encrypted: ClassVar[bool] = False
    """Whether to encrypt the payload with the first key in `SQSJOBS_KEYS`."""
    delete_when_missing_models: ClassVar[bool] = False
    """Skip the job, and do not fail it, when the row of a `Ref` field is gone."""

    def handle(self) -> Awaitable[object] | object:
        """Do the job's work. Override this, with `def` or `async def`.

        Any exception spends one of the job's `tries`. A job can be delivered twice, so a second
        run should do no harm.

        Example:
            def handle(self) -> None:
                send_receipt(self.order_id)
        """
        raise NotImplementedError

    def failed(self, error: BaseException, /) -> Awaitable[object] | object:
        """React to the job's final failure. Override this, with `def` or `async def`.

        It is called on a fresh instance, once the job is listed among the failed jobs. Its own
        exceptions are logged. If a deploy, a crash or the job's `timeout` cuts it short, it is
        begun again, three times at most.

        Args:
            error: What ended the last run. If that run was in another process, this has the same
                class and text, but no other attributes.

        Example:
            def failed(self, error: BaseException) -> None:
                mark_order_as_stuck(self.order_id)
        """
        return None

    def middleware(self) -> Iterable[AbstractContextManager[object]]:
        """Return the context managers to run `handle()` in, outermost first.

        Example:
            def middleware(self):
                return [RateLimited("mail", limit=10, per=1)]
        """
        return ()

    def unique_key(self) -> str | int | None:
        """Return what `unique_for` and `debounce` compare. None compares the whole payload.

        Example:
            def unique_key(self) -> int:
                return self.shop_id
        """
        return None

    def group_key(self) -> str | int | None:
        """Return the job's group on a FIFO queue, or its tenant on a standard queue.

        Example:
            def group_key(self) -> int:
                return self.account_id
        """
        return None


def has_handle(cls: type[JobBase]) -> bool:
    """Whether the class can run. One without `handle()` is only a base for others."""
    return cls.handle is not JobBase.handle


def has_failed_hook(cls: type[JobBase]) -> bool:
    """Whether the class overrides `failed()`."""
    return cls.failed is not JobBase.failed


def is_built_in(cls: type) -> bool:
    """Whether the class is `Job` or one of our bases of it, as opposed to the app's own."""
    return cls.__module__.startswith("sqsjobs.core.")
