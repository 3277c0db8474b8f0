"""The tick: an invocation each minute, which runs the periodic tasks that a worker would."""

from collections.abc import Iterable

from sqsjobs import telemetry
from sqsjobs.core.definition import registry
from sqsjobs.maintenance import built_in, tasks

MAX_TASK_SECONDS = 20
# These are shares of the invocation's time. A task still has work to do after it is asked to stop:
# the sweep, for one, then acts on all that it has read.
TASK_SHARE = 0.1
MUST_FINISH_TASK_SHARE = 0.4


def tick(more_queues: Iterable[str], seconds_left: float) -> None:
    """Run each periodic task once, for the queues that the code names and `more_queues`."""
    queues = list(dict.fromkeys([*registry.queues(), *more_queues]))
    built_in.register_for_tick(queues)
    tasks.run_each_once(
        seconds=min(seconds_left * TASK_SHARE, MAX_TASK_SECONDS),
        must_finish_seconds=seconds_left * MUST_FINISH_TASK_SHARE,
    )
    telemetry.flush()
