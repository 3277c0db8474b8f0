"""The work that a Lambda function does each minute, in place of a worker's chores."""

import time
from collections.abc import Iterable
from contextlib import suppress

from sqsjobs import connections, scheduler, telemetry
from sqsjobs.core.definition import registry
from sqsjobs.errors import SqsJobsError
from sqsjobs.failed.upkeep import sweep_if_due
from sqsjobs.maintenance import tasks
from sqsjobs.telemetry import history

MAX_TASK_SECONDS = 20


def tick(more_queues: Iterable[str], seconds_left: float) -> None:
    stop_at = time.monotonic() + seconds_left * 0.4  # the rest is for acting on what it found
    scheduler.run_due()
    tasks.run_each_once(seconds=min(seconds_left * 0.1, MAX_TASK_SECONDS))
    queues = list(dict.fromkeys([*registry.queues(), *more_queues]))
    with suppress(SqsJobsError):
        history.record(queues)
    sweep_if_due(queues, connections.get(), lambda: time.monotonic() > stop_at)
    telemetry.flush()
