"""What the core asks of the runtime that called it, and what must outlive a job's process."""

from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from sqsjobs.core.execute.control_flow import Abandoned
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.message.envelope import Checkpoint, Envelope


class RunState(NamedTuple):
    """What a delivery has gained since its message was received.

    The parent of a job process keeps the latest, so that it is not lost if the process is killed.
    """

    checkpoint: Checkpoint | None = None
    saved_outcome: dict[str, Any] | None = None  # A `SavedOutcome`, once the job is over.
    notes: dict[str, Any] | None = None  # See `Delivery.leave_note`.

    def after_success(self) -> "RunState":
        """Return this state, knowing that `handle()` has returned."""
        return self._replace(saved_outcome=self.saved_outcome or {"outcome": "done"})

    def applied_to(self, envelope: Envelope) -> Envelope:
        """Return the envelope with this checkpoint and this saved outcome."""
        if self.checkpoint:
            envelope = envelope.replace(checkpoint=self.checkpoint)
        if self.saved_outcome:
            envelope = SavedOutcome.model_validate(self.saved_outcome).put_in(envelope)
        return envelope


NO_STATE = RunState()


class PreviousRun(NamedTuple):
    """What a runtime knows of an earlier process that had this delivery, and that is now dead."""

    state: RunState = NO_STATE
    # The timeout or crash that the job is charged with. If this is set, the job is not run again
    # here: this process only settles it. None means that the death was not the job's fault.
    error: BaseException | None = None
    seconds: float = 0


NO_PREVIOUS_RUN = PreviousRun()


class Report(NamedTuple):
    """One run, for the metrics."""

    job: str
    outcome: str
    seconds: float
    waited: float


class RuntimeHooks:
    """These defaults keep no time and stop nothing. They serve `dispatch_sync` and the test fake.

    The worker and Lambda run jobs in a child process, where `runner/run_handle.py` overrides them.
    """

    # The runtime is shutting down, so a long job should save its place and release itself.
    stopping = False
    # After a job is interrupted, its process may live this many seconds for its other jobs' sake.
    grace = 0.0
    # These exceptions are never a job's own failure. The core lets them through.
    not_job_errors: tuple[type[BaseException], ...] = (Abandoned, KeyboardInterrupt)

    @property
    def was_interrupted(self) -> bool:
        """Whether the runtime has raised an error inside this run, and will kill its process.

        The run's threads and subprocesses may work on until then, so its locks must stay held.
        """
        return False

    def starting(self, timeout: float | None) -> None:
        """Called before anything is done that must not be done twice.

        `timeout` is the job's, or None if this delivery will not run the job.
        """

    def running(self) -> AbstractContextManager[object]:
        """Enclose the job's run."""
        return nullcontext()

    def running_failed_hook(self, timeout: float) -> AbstractContextManager[object]:
        """Enclose the job's `failed()`."""
        return nullcontext()

    def wait_for(self, awaitable: Awaitable[object]) -> None:
        """Run what an `async def` method returned, and wait until it is done."""
        # asyncio is slow to import, and an app without async jobs never needs it.
        from sqsjobs._util.event_loop import LoopCall

        LoopCall(awaitable).wait()

    def keep(self, state: RunState) -> None:
        """Keep this state somewhere that outlives this process."""

    def report(self, report: Report) -> None:
        """Count the run."""
