"""The library's own periodic tasks: the schedule, the sweep of failed jobs, and queue depths.

Any number of processes may run these at once. Each task keeps its own leases in the store, so a
slow one never delays another: the schedule has a lease for each entry, and the sweep has one for
each dead-letter queue. The depths need none, because the first sample of each minute is kept.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from sqsjobs import connections, scheduler
from sqsjobs.errors import SqsJobsError
from sqsjobs.failed import sweeper
from sqsjobs.maintenance import tasks
from sqsjobs.telemetry import history


def register_for_worker(queues: Sequence[str], runs_schedule: bool) -> None:
    """Add a worker's tasks. Its heartbeat records the depths, in the same write as its runs."""
    _register_sweep(queues)
    if runs_schedule:
        _register_schedule(scheduler.Scheduler().poll)


def register_for_tick(queues: Sequence[str]) -> None:
    """Add the tasks of the Lambda tick."""
    _register_sweep(queues)
    _register_schedule(scheduler.run_due)

    def record_depths(should_stop: Callable[[], bool]) -> None:
        with suppress(SqsJobsError):  # An app without a store has no history.
            history.record(queues)

    tasks.register(tasks.Task("queue depths", every_seconds=60, run=record_depths))


def _register_sweep(queues: Sequence[str]) -> None:
    task = tasks.Task(
        "failed-job sweep",
        every_seconds=sweeper.SWEEP_EVERY_S + 1,  # The extra second makes sure that it is due.
        run=partial(sweeper.sweep_if_due, queues, connections.get()),
        must_finish=True,
    )
    tasks.register(task)


def _register_schedule(dispatch_due: Callable[[], object]) -> None:
    def run(should_stop: Callable[[], bool]) -> None:
        dispatch_due()

    # The scheduler logs the errors that may pass, and raises only if it could never work.
    pause = scheduler.Scheduler.PAUSE
    tasks.register(tasks.Task("schedule", pause, run, must_finish=True, error_stops_worker=True))
