"""The process's one long-lived event loop. `async def` handlers and listeners all run on it.

The thread that asked waits meanwhile. So the core is written once, as plain functions, and
nothing that it or a middleware does can block the loop.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import ConfigurationError

Work = TypeVar("Work", Future[Any], asyncio.Task[Any])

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
        self.begun: set[Future[Any] | asyncio.Task[Any]] = set()  # its tasks and executor calls
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        self._loop = _start_loop()
        self._loop.call_soon_threadsafe(self._start, awaitable)

    def wait(self) -> None:
        self._running.acquire()
        if self._error is not None:
            raise self._error

    @property
    def lives_on(self) -> bool:
        """Whether work that it began is still going. Cancelling it does not stop all of that."""
        return not all(work.done() for work in self.begun.copy())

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


class _Loop(asyncio.SelectorEventLoop):
    """Notes which call began each task, and each piece of work in an executor."""

    def __init__(self) -> None:
        super().__init__()
        self._threads = ThreadPoolExecutor(max_workers=256)

    def set_default_executor(self, executor: Any) -> None:
        self._threads = executor

    def create_task(self, *arguments: Any, **options: Any) -> asyncio.Task[Any]:
        return _noted(super().create_task(*arguments, **options))

    def run_in_executor(self, executor: Executor | None, *call: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        return asyncio.wrap_future(_noted((executor or self._threads).submit(*call)), loop=self)


def _noted(work: Work) -> Work:
    if call := _call.get(None):
        call.begun.add(work)
        work.add_done_callback(call.begun.discard)
    return work


@once_per_process
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = _Loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # a job's subtask may raise these
                loop.run_forever()

    threading.Thread(target=run, name=_THREAD_NAME, daemon=True).start()
    return loop
