"""What a worker does beside running jobs. None of it may hold up the jobs, or the worker's exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import full_name
from sqsjobs.errors import SqsJobsError, Unavailable
from sqsjobs.maintenance import tasks
from sqsjobs.operations import controls
from sqsjobs.worker.supervisor import Supervisor

Result = TypeVar("Result")

FIRST_READ_TIMEOUT_S = 3  # How long the first polls wait to learn which queues are paused.
NO_STORE_PAUSE_S = 300
TASK_GRACE_S = 5


async def in_daemon_thread(work: Callable[[], Result]) -> Result:
    """Do as `asyncio.to_thread`, except that a call which hangs does not keep the process alive."""
    result: Future[Result] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


async def follow_controls(worker: Supervisor) -> None:
    """Act on `sqsjobs pause`, `resume` and `restart`."""
    queues = worker.poller.queues.values()
    for queue in queues:
        queue.no_polls_before = worker.now() + FIRST_READ_TIMEOUT_S
    started_at = clock.now()
    found, pause = await _read_controls(worker)
    # A restart counts only if it is later than the one on record now. That compares two times from
    # operators' clocks, so this host's clock need not agree with theirs.
    last_restart_at = found.restarted_at if found else started_at
    for queue in queues:
        queue.no_polls_before = 0
    while True:
        worker.wake()
        await asyncio.sleep(pause)
        found, pause = await _read_controls(worker)
        if found and found.restarted_at > last_restart_at:
            worker.stop("a restart was asked for")


async def _read_controls(worker: Supervisor) -> tuple[controls.Controls | None, float]:
    """Apply the pauses. Return the controls, if they could be read, and when to read again."""
    try:
        found = await in_daemon_thread(controls.read)
    except Unavailable:
        return None, controls.READ_EVERY
    except SqsJobsError:  # There is no store, or this role may not read it.
        return None, NO_STORE_PAUSE_S
    for queue in worker.poller.queues.values():
        is_paused = full_name(queue.name) in found.paused
        if is_paused != queue.is_paused:
            log.info("The queue %s is %s.", queue.name, "paused" if is_paused else "resumed")
        queue.is_paused = is_paused
    return found, controls.READ_EVERY


async def repeat_task(task: tasks.Task, worker: Supervisor) -> None:
    """Run a periodic task in a thread, again and again, until the worker stops."""
    exiting = threading.Event()

    def should_stop() -> bool:
        return worker.was_signalled or exiting.is_set()

    def run() -> None:
        if task.error_stops_worker:
            task.run(should_stop)
        else:
            tasks.run_once(task, should_stop)

    while not worker.stopping:
        running = asyncio.create_task(in_daemon_thread(run))
        if task.must_finish:
            worker.spawn(_wait_for(running))  # A worker that is stopping waits for spawned work.
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            exiting.set()
            # The task may finish the step that it is in, but one that hangs must not keep us. The
            # worker has already waited as long as it can for a task that must finish.
            if not task.must_finish:
                await asyncio.wait([running], timeout=TASK_GRACE_S)
            raise
        await asyncio.sleep(task.every_seconds)


async def _wait_for(running: asyncio.Task[None]) -> None:
    await running
