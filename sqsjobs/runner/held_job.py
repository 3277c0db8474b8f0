"""What the parent of a job process knows about one message that it holds."""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from sqsjobs.connections.base import Message
from sqsjobs.connections.fifo_order import fifo_group
from sqsjobs.core.execute.runtime_hooks import NO_STATE, PreviousRun, RunState
from sqsjobs.runner.frames import Charge, previous_run


class Stage(Enum):
    WAITING = auto()  # Nothing has been done with it in its present process, if it has one.
    RUNNING = auto()
    SETTLING = auto()  # The job's own code has ended, or was never going to run.
    IN_FAILED_HOOK = auto()


class StopReason(Enum):
    TIMEOUT = auto()  # The job has run out of time.
    NEIGHBOUR = auto()  # Its process has to be killed because of another job.
    RUNTIME = auto()  # The worker is stopping, the lease is lost, or Lambda's deadline is near.


@dataclass
class Stop:
    """An order to end a job's run."""

    reason: StopReason
    unwind_by: float  # The end of the time that the job has for its `finally` blocks.
    timeout_text: str = ""
    # The process has answered, so it is not frozen. A job blocked in C may still not see the error.
    was_acknowledged: bool = False
    has_unwound: bool = False
    traceback: str = ""

    def waits_for_kill(self, now: float) -> bool:
        """Whether the job has done all the clean-up that it will, so only a kill can end it."""
        return self.has_unwound or now >= self.unwind_by


class HeldJob:
    """A message, from its receive until it is deleted or handed back."""

    # These describe its time in its present process. The times are on the monotonic clock.
    ticket = 0
    stage = Stage.WAITING
    start_by: float | None = None
    stage_began_at = 0.0
    time_limit = inf  # The seconds that its present stage may take.
    deadline = inf
    stop: Stop | None = None

    # These stay when it moves to another process.
    state: RunState = NO_STATE
    charge: Charge | None = None
    must_run_alone = False
    process_deaths = 0  # Those for which neither it nor any other job's run can be blamed.
    missed_starts = 0  # How often it was taken back from a process that did not start it in time.

    def __init__(self, message: Message) -> None:
        self.message = message
        self.fifo_group = fifo_group(message.queue, message.group)

    @property
    def has_run(self) -> bool:
        """Whether its run is over, so that a process has only to settle it."""
        return bool(self.charge or self.state.saved_outcome)

    @property
    def previous_run(self) -> PreviousRun:
        """What the core has to know in order to carry on with it."""
        return previous_run(self.state, self.charge)
