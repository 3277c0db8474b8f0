"""Starting a worker: what must hold before it polls, and what runs beside it."""

import asyncio
import gc
from collections.abc import Iterable
from functools import partial

from sqsjobs import connections
from sqsjobs._util import logs
from sqsjobs.connections.base import is_fifo, short_name
from sqsjobs.core.execute import fifo
from sqsjobs.errors import ConfigurationError
from sqsjobs.maintenance import tasks
from sqsjobs.worker import background, monitoring
from sqsjobs.worker.config import Config
from sqsjobs.worker.supervisor import Chore, Supervisor


def work(config: Config, extra_chores: Iterable[Chore] = ()) -> None:
    """Run jobs until told to stop. The app must be loaded."""
    connection = connections.get()
    if not connection.shared:
        raise ConfigurationError(
            "This connection keeps nothing that a worker could read. "
            "Set SQSJOBS_CONNECTION to sqs, a database URL or a Redis URL."
        )
    for queue in config.queues:
        connection.dead_letters(queue)
        if is_fifo(queue):
            fifo.check(queue, connection.limits(queue))
    logs.install(config.terminal)
    logs.log.info(
        "Working on %s with %d process(es), %d job(s) each.",
        ", ".join(map(short_name, config.queues)),
        config.processes,
        config.concurrency,
    )

    async def supervise() -> None:
        supervisor = Supervisor(config, connection)
        gc.freeze()  # or each full collection would walk all of boto3's models
        usual = background.obey_controls, background.sweep_failed_jobs, monitoring.heartbeat
        periodic = [partial(background.repeat_task, task) for task in tasks.registered()]
        await supervisor.run([*usual, *periodic, *extra_chores])

    asyncio.run(supervise())
