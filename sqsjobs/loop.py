"""The process's one long-lived event loop. `async def` handlers and listeners all run on it.

The thread that asked waits meanwhile. So the core is written once, as plain functions, and
nothing that it or a middleware does can block the loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from sqsjobs.errors import ConfigurationError
from sqsjobs.once import once_per_process

_THREAD_NAME = "sqsjobs-loop"
_call: ContextVar["Call"] = ContextVar("call")


class Call:
    """One awaitable, started on the loop in a copy of the caller's context."""

    def __init__(self, awaitable: Awaitable[object]) -> None:
        if threading.current_thread().name == _THREAD_NAME:
            raise ConfigurationError(
                "An async job cannot wait for another one without `await`. "
                "Use `await job.adispatch()` or `await asyncio.to_thread(job.dispatch_sync)`."
            )
        self.threads: set[Future[Any]] = set()  # its `to_thread` calls that are still running
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        self._loop = _start_loop()
        self._loop.call_soon_threadsafe(self._start, awaitable)

    def wait(self) -> None:
        self._running.acquire()
        if self._error:
            raise self._error

    def cancel(self, then: Callable[[], None]) -> None:
        def cancel_now() -> None:
            self._task.cancel()
            then()

        # One turn later, so that the task has begun and reaches its `finally`.
        self._loop.call_soon_threadsafe(self._loop.call_soon, cancel_now)

    def _start(self, awaitable: Awaitable[object]) -> None:
        self._task = self._loop.create_task(self._await(awaitable))

    async def _await(self, awaitable: Awaitable[object]) -> None:
        _call.set(self)
        try:
            await awaitable
        except BaseException as error:
            self._error = error
        finally:
            self._running.release()


class _Threads(ThreadPoolExecutor):
    """Notes whose work it runs, since cancelling a task does not stop the task's threads."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(function, *args, **kwargs)
        if call := _call.get(None):
            call.threads.add(future)
            future.add_done_callback(call.threads.discard)
        return future


@once_per_process
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Threads(max_workers=256))

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # a job's subtask may raise these
                loop.run_forever()

    threading.Thread(target=run, name=_THREAD_NAME, daemon=True).start()
    return loop
