"""Starting a worker: what must hold before it polls, and what runs beside its jobs."""

import asyncio
import gc
import os
import time
from collections.abc import Iterable
from functools import partial

from sqsjobs import connections
from sqsjobs._util import logs
from sqsjobs.connections.base import Connection, QueueInfo, is_fifo, short_name
from sqsjobs.core.execute import fifo
from sqsjobs.errors import ConfigurationError
from sqsjobs.maintenance import built_in, tasks
from sqsjobs.runner.child import refuse_green_threads
from sqsjobs.worker import background, heartbeat
from sqsjobs.worker.config import Config
from sqsjobs.worker.launcher import Launcher
from sqsjobs.worker.output import BackgroundOutput
from sqsjobs.worker.supervisor import BackgroundTask, Supervisor

LAST_OUTPUT_TIMEOUT_S = 2


def work(config: Config, launcher: Launcher, extra_tasks: Iterable[BackgroundTask] = ()) -> None:
    """Run jobs until told to stop. The app must be loaded.

    Raises:
        ConfigurationError: The connection or one of the queues is not fit for a worker.
        ServiceError: A queue is missing, or the worker may not use it.
    """
    refuse_green_threads()
    connection = connections.get()
    if not connection.shared:
        raise ConfigurationError(
            "This connection keeps nothing that a worker could read. "
            "Set SQSJOBS_CONNECTION to sqs, a database URL or a Redis URL."
        )
    began = time.monotonic()
    limits = {queue: _checked_limits(connection, queue) for queue in config.queues}
    first_round_trip = (time.monotonic() - began) / len(limits) / 2  # Each queue took two calls.
    built_in.register_for_worker(config.queues, config.runs_schedule)
    background_tasks: list[BackgroundTask] = [
        background.follow_controls,
        heartbeat.keep_writing,
        *(partial(background.repeat_task, task) for task in tasks.registered()),
        *extra_tasks,
    ]

    async def supervise() -> None:
        supervisor = Supervisor(config, connection, launcher, limits, first_round_trip)
        gc.freeze()  # Otherwise each full collection would walk all of boto3's models.
        await supervisor.run(background_tasks)

    logs.install(config.terminal)
    output = BackgroundOutput()
    logs.log.info(
        "Working on %s with %d process(es), %d job(s) each.",
        ", ".join(map(short_name, config.queues)),
        config.processes,
        config.concurrency,
    )
    exit_code = 1
    try:
        asyncio.run(supervise())
        exit_code = 0
    finally:
        if not output.close(LAST_OUTPUT_TIMEOUT_S):
            os._exit(exit_code)  # An orderly exit would flush the output, and so hang too.


def _checked_limits(connection: Connection, queue: str) -> QueueInfo:
    connection.dead_letters(queue)  # This raises if failed jobs would have nowhere to go.
    limits = connection.limits(queue)
    if is_fifo(queue):
        fifo.check_queue(queue, limits)
    return limits
