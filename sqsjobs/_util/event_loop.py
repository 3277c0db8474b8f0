"""The process's one long-lived event loop. All `async def` jobs and listeners run on it.

The thread that asked waits meanwhile. So the core is written once, as plain functions, and nothing
that it or a middleware does can block the loop.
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
_current_call: ContextVar["LoopCall"] = ContextVar("sqsjobs.loop_call")


class LoopCall:
    """One awaitable, started on the loop in a copy of the caller's context."""

    def __init__(self, awaitable: Awaitable[object]) -> None:
        if threading.current_thread().name == _THREAD_NAME:
            raise ConfigurationError(
                "An async job cannot wait for another one without `await`. "
                "Use `await job.adispatch()` or `await asyncio.to_thread(job.dispatch_sync)`."
            )
        # The tasks and executor calls that it has started, until each is done.
        self.started_work: set[Future[Any] | asyncio.Task[Any]] = set()
        self._error: BaseException | None = None
        self._until_done = threading.Lock()
        self._until_done.acquire()
        self._loop = _start_loop()
        self._loop.call_soon_threadsafe(self._start, awaitable)

    def wait(self) -> None:
        """Block until the awaitable is done, and raise what it raised."""
        self._until_done.acquire()
        if self._error is not None:
            raise self._error

    @property
    def has_work_left(self) -> bool:
        """Whether work that it started is still going. Cancelling it does not stop all of that."""
        return not all(work.done() for work in self.started_work.copy())

    def cancel(self, then: Callable[[], None]) -> None:
        """Cancel it from another thread. `then` is called on the loop, once that has been done."""

        def cancel_now() -> None:
            self._task.cancel()
            then()

        # A task that is cancelled before its first step never reaches its `finally`, so this waits
        # for one more turn of the loop.
        self._loop.call_soon_threadsafe(self._loop.call_soon, cancel_now)

    def _start(self, awaitable: Awaitable[object]) -> None:
        self._task = self._loop.create_task(self._await(awaitable))

    async def _await(self, awaitable: Awaitable[object]) -> None:
        _current_call.set(self)
        try:
            await awaitable
        except BaseException as error:
            self._error = error
        finally:
            self._until_done.release()


class _TrackingLoop(asyncio.SelectorEventLoop):
    """Notes which `LoopCall` started each task, and each piece of work in an executor."""

    def __init__(self) -> None:
        super().__init__()
        self._threads = ThreadPoolExecutor(256, "sqsjobs-executor")

    def set_default_executor(self, executor: Any) -> None:
        self._threads = executor

    def create_task(self, *arguments: Any, **options: Any) -> asyncio.Task[Any]:
        return _track(super().create_task(*arguments, **options))

    def run_in_executor(self, executor: Executor | None, *call: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        return asyncio.wrap_future(_track((executor or self._threads).submit(*call)), loop=self)


def _track(work: Work) -> Work:
    call = _current_call.get(None)
    if call:
        call.started_work.add(work)
        work.add_done_callback(call.started_work.discard)
    return work


@once_per_process
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = _TrackingLoop()

    def run() -> None:
        while True:
            # asyncio stops the loop when a task raises one of these, and a job's subtask may.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=run, name=_THREAD_NAME, daemon=True).start()
    return loop
