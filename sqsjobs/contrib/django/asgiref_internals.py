"""Every use of asgiref's undocumented attributes. `check` runs at start-up.

Django's async queries run on a thread that `sync_to_async` chooses. The public way to choose it,
`async with ThreadSensitiveContext()`, cannot be used from the plain code that surrounds a job.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext

from sqsjobs.contrib.compatibility import require_attributes


def check() -> None:
    """Raise ConfigurationError if the installed asgiref lacks something that this module uses."""
    require_attributes("asgiref", AsyncToSync, ["executors"])
    require_attributes(
        "asgiref", SyncToAsync, ["thread_sensitive_context", "context_to_thread_executor"]
    )


def has_sync_caller() -> bool:
    """Say whether the running coroutine was called by plain code, through `async_to_sync`."""
    return getattr(AsyncToSync.executors, "current", None) is not None


def set_context(context: ThreadSensitiveContext) -> None:
    """Send the `sync_to_async` calls of coroutines started from now on to the context's thread.

    This lasts as long as the caller's `contextvars` context. asgiref starts the thread when it is
    first needed.
    """
    SyncToAsync.thread_sensitive_context.set(context)


@contextmanager
def using_executor(executor: ThreadPoolExecutor) -> Iterator[None]:
    """Send the `sync_to_async` calls of coroutines started in this block to the executor."""
    context = ThreadSensitiveContext()
    SyncToAsync.context_to_thread_executor[context] = executor
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)


def executor_of(context: ThreadSensitiveContext) -> Executor | None:
    """Return the executor that runs the context's thread, or None if that has not been started."""
    return SyncToAsync.context_to_thread_executor.get(context)
