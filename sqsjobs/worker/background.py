"""What a worker does beside running jobs. None of it may stop the jobs."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import full_name
from sqsjobs.errors import SqsJobsError, Unavailable
from sqsjobs.failed.upkeep import sweep_if_due
from sqsjobs.maintenance import tasks
from sqsjobs.operations import controls
from sqsjobs.worker.supervisor import Supervisor

T = TypeVar("T")

FIRST_READ = 3  # how long polling waits to learn what is paused
NO_STORE_PAUSE = 300
SWEEP_CHECK = 3601
TASK_GRACE_SECONDS = 5


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a call that hangs does not hold up the worker's exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def obey_controls(worker: Supervisor) -> None:
    """Follow `sqsjobs pause`, `resume` and `restart`."""
    sources, restart_after = worker.intake.sources.values(), clock.now()
    for source in sources:
        source.retry_at = worker.ticked_at + FIRST_READ
    first = True
    while True:
        pause: float = controls.READ_EVERY
        try:
            found = await in_thread(controls.read)
        except Unavailable:
            pass
        except SqsJobsError:  # no store, or no right to it
            pause = NO_STORE_PAUSE
        else:
            for source in sources:
                paused = full_name(source.queue) in found.paused
                if paused != source.paused:
                    log.info("The queue %s is %s.", source.queue, "paused" if paused else "resumed")
                source.paused = paused
            if first:  # from here on only the operator's clock matters
                restart_after = found.restarted_at
            elif found.restarted_at > restart_after:
                worker.stop("a restart was asked for")
        for source in sources if first else ():
            source.retry_at = 0
        first = False
        worker.wake()
        await asyncio.sleep(pause)


async def repeat_task(task: tasks.Task, worker: Supervisor) -> None:
    """Run a periodic task in a thread, again and again, until the worker stops."""
    exiting = threading.Event()

    def run() -> None:
        tasks.run_once(task, lambda: worker.signalled or exiting.is_set())

    while not worker.stopping:
        running = asyncio.create_task(in_thread(run))
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            # The task may finish the step that it is in, but one that hangs must not keep us.
            exiting.set()
            await asyncio.wait([running], timeout=TASK_GRACE_SECONDS)
            raise
        await asyncio.sleep(task.every_seconds)


async def sweep_failed_jobs(worker: Supervisor) -> None:
    async def sweep() -> None:
        queues, connection = worker.config.queues, worker.connection
        await in_thread(lambda: sweep_if_due(queues, connection, lambda: worker.signalled))

    while not worker.stopping:
        worker.spawn(sweep())  # a worker that stops by itself lets it finish
        await asyncio.sleep(SWEEP_CHECK)
