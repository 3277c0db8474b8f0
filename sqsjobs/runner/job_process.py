"""The parent's handle on a job process. It times each job, and stops those that must stop.

When a job runs past its timeout:

1. The process is given no new work, and is told to raise `JobTimeout` inside that job.
2. The job has `CLEANUP_S` to unwind. An `async def` job that is cancelled and leaves no work behind
   is then settled in the same process, which goes on as before. In any other case the job may have
   left threads or subprocesses running, so the process has to be killed.
3. The process's other jobs first get `grace` seconds to finish. They get none if the process did
   not answer in step 1, as it is then frozen. Those that still run are interrupted in turn.
4. The process is killed, with all that it started. `blame.py` says what becomes of each job, and
   only then is the timed-out job settled, by another process. So its retry cannot overlap it.

Nothing here blocks. The owner calls `read` when the socket is readable, and `tick` often.
"""

import itertools
from collections.abc import Callable
from math import inf
from typing import Protocol

from sqsjobs._util import durations
from sqsjobs._util.logs import log
from sqsjobs.core.execute.runtime_hooks import NO_STATE, Report
from sqsjobs.core.execute.settlement import DELETE, Settlement, leave_on_queue
from sqsjobs.runner import frames
from sqsjobs.runner.blame import Next, assign_blame
from sqsjobs.runner.held_job import HeldJob, Stage, Stop, StopReason
from sqsjobs.runner.launch import ChildProcess

CLEANUP_S = 1.5
SETTLE_TIMEOUT_S = 300
EXIT_TIMEOUT_S = 5

_tickets = itertools.count(1)


class Owner(Protocol):
    """The runtime. Each job that it gives to a process comes back through exactly one of these."""

    def job_finished(
        self, job: HeldJob, settlement: Settlement, seconds: float, report: Report | None
    ) -> None:
        """The job's settlement is ready for the completer."""

    def job_needs_process(self, job: HeldJob) -> None:
        """The job is to be given to a process again. See its `has_run` and `must_run_alone`."""

    def job_needs_hand_back(self, job: HeldJob) -> None:
        """The runtime had the job stopped, and is to hand it back to its queue."""


class JobProcess:
    """One child process and the jobs in it."""

    def __init__(
        self,
        child: ChildProcess,
        owner: Owner,
        clock: Callable[[], float],
        *,
        grace: float,
        max_memory: int = 0,
    ) -> None:
        self.child = child
        self.owner = owner
        self.jobs: dict[int, HeldJob] = {}  # By ticket. These include the jobs yet to start.
        self.is_ready = False
        self.is_closed = False  # It takes no more work, and ends when it has none.
        self.is_dead = False
        self.is_flushing = False
        self.start_error = ""
        self.finished_a_job_at = -inf
        self._clock = clock
        self._grace = grace
        self._stopping_jobs: set[HeldJob] = set()  # Those that have a `stop`.
        self._is_unresponsive = False  # It has let a job miss its start, and said nothing since.
        self._must_be_killed = False  # A stopped job may have left work running in it.
        # When every job that is still here will be stopped, for each reason to stop them all.
        self._stop_all_at: dict[StopReason, float] = {}
        self._exit_by = inf
        child.send(frames.Begin(grace, max_memory))

    @property
    def accepts_jobs(self) -> bool:
        """False while it may be frozen, or may be about to be killed."""
        in_doubt = self._stopping_jobs or self._is_unresponsive or self.child.has_hung_up
        return self.is_ready and not self.is_closed and not in_doubt

    @property
    def was_told_to_exit(self) -> bool:
        return self._exit_by != inf

    def give(self, job: HeldJob, threads: int, start_by: float | None) -> None:
        """Queue a job in the process. It comes back if it has not started by `start_by`."""
        job.ticket = next(_tickets)
        job.start_by = start_by
        self.jobs[job.ticket] = job
        state = None if job.state is NO_STATE else job.state
        self.child.send(frames.Run(job.ticket, job.message, threads, start_by, state, job.charge))

    def stop(
        self, job: HeldJob, reason: StopReason, timeout_text: str = "", cleanup: float = CLEANUP_S
    ) -> None:
        """Raise an error inside the job. The process is killed unless that is all that it takes."""
        if job.stop:
            return
        now = self._clock()
        job.stop = Stop(reason, now + cleanup, timeout_text)
        self._stopping_jobs.add(job)
        self.child.send(frames.Recall())
        self.child.send(frames.Interrupt(job.ticket, timeout_text or None, now >= job.deadline))

    def close(self, grace: float = inf, reason: StopReason = StopReason.RUNTIME) -> None:
        """Take no more work, stop the jobs that still run after `grace` seconds, and exit."""
        if not self.is_closed:
            self.is_closed = True
            self.child.send(frames.Recall())
        stop_at = self._clock() + grace
        self._stop_all_at[reason] = min(self._stop_all_at.get(reason, inf), stop_at)

    def kill(self) -> None:
        """Kill the process now."""
        self._reap(crashed=False)

    def read(self) -> bool:
        """Act on the frames that have arrived. Return False if there was nothing to read."""
        received = self.child.read()
        if received is None:
            return False
        self._is_unresponsive = False
        now = self._clock()
        for frame in received:
            self._on_frame(frame, now)
        return True

    def tick(self) -> None:
        """Act on the time that has passed."""
        # The time is read first, so that every frame sent before it has been seen when it is used.
        now = self._clock()
        while self.read():
            pass
        # A process that a job forked may hold the socket open after the job process has died.
        if self.child.has_hung_up or self.child.has_exited():
            self._reap(crashed=True)
            return
        for job in list(self.jobs.values()):
            self._check_time(job, now)

        waiting_for_kill = [
            job.stop for job in self._stopping_jobs if job.stop and job.stop.waits_for_kill(now)
        ]
        if waiting_for_kill:
            self._begin_grace_for_neighbours(waiting_for_kill)
        # Neighbours leave `jobs` as they finish, or join that list once they have been stopped too.
        every_job_waits_for_kill = len(waiting_for_kill) == len(self.jobs)
        if (self._must_be_killed and every_job_waits_for_kill) or now >= self._exit_by:
            self._reap(crashed=False)
        elif self.is_closed and not self.jobs and not self.was_told_to_exit:
            self._exit_by = now + EXIT_TIMEOUT_S if self.is_ready else now
            self.child.send(frames.Exit())

    def _begin_grace_for_neighbours(self, stops: list[Stop]) -> None:
        """Decide to kill the process, and set when its other jobs are stopped at the latest."""
        self._must_be_killed = True
        # Waiting is no use if the process is frozen. It is not safe if a job has lost its lease.
        can_wait = all(
            stop.was_acknowledged and stop.reason is StopReason.TIMEOUT for stop in stops
        )
        self.close(self._grace if can_wait else 0, StopReason.NEIGHBOUR)

    def _check_time(self, job: HeldJob, now: float) -> None:
        if job.stage is Stage.WAITING and job.start_by and now > job.start_by:
            # Another job may be holding the GIL, so that the process cannot even answer a recall.
            # It will not start this job now that it is late, so the job can safely go elsewhere.
            job.missed_starts += 1
            self._is_unresponsive = True
            self.owner.job_needs_process(self._remove(job))
            return
        for reason, stop_at in self._stop_all_at.items():
            if now >= stop_at:
                self.stop(job, reason)
        if now >= job.deadline:
            text = f"It ran past its timeout of {durations.show(job.time_limit)}."
            self.stop(job, StopReason.TIMEOUT, text)

    def _on_frame(self, frame: frames.ToParent, now: float) -> None:
        match frame:
            case frames.Started() if frame.ticket in self.jobs:
                job = self.jobs[frame.ticket]
                if frame.timeout is None:
                    self._enter(job, Stage.SETTLING, SETTLE_TIMEOUT_S, now)
                else:
                    self._enter(job, Stage.RUNNING, frame.timeout, now)
            case frames.Finished() if frame.ticket in self.jobs:
                self.finished_a_job_at = now
                job = self._remove(self.jobs[frame.ticket])
                self.owner.job_finished(
                    job, frame.settlement or DELETE, frame.seconds, frame.report
                )
            case frames.Returned(ticket) if ticket in self.jobs:
                self.owner.job_needs_process(self._remove(self.jobs[ticket]))
            case frames.Ready():
                self.is_ready = True
            case frames.StartFailed(text):
                self.start_error = text
            case frames.Flushed():
                self.is_flushing = False
            case frames.OverMemoryLimit():
                log.info("Replacing a process that has outgrown --max-memory.")
                self.close()
            case _ if frame.ticket in self.jobs:
                # Frames about other tickets come from a thread that outlived its job, or are about
                # a job that was taken back.
                self._on_progress(self.jobs[frame.ticket], frame, now)

    def _on_progress(self, job: HeldJob, frame: frames.ToParent, now: float) -> None:
        match frame:
            case frames.StateChanged(state=state):
                job.state = state
                if state.saved_outcome:
                    job.charge = None  # The saved outcome has taken it into account.
                    if job.stage is not Stage.IN_FAILED_HOOK or not job.stop:
                        self._enter(job, Stage.SETTLING, SETTLE_TIMEOUT_S, now)
            case frames.RunEnded(succeeded=succeeded) if job.stage is Stage.RUNNING:
                if succeeded:
                    job.state = job.state.after_success()
                self._enter(job, Stage.SETTLING, SETTLE_TIMEOUT_S, now)
            case frames.FailedHookStarted(timeout=timeout):
                self._enter(job, Stage.IN_FAILED_HOOK, timeout, now)
            case frames.TimerExtended(seconds=seconds):
                job.deadline += seconds
                self._withdraw_timeout(job)
            case frames.InterruptAcknowledged() if job.stop:
                job.stop.was_acknowledged = True
            case frames.Unwound(traceback=traceback):
                job.stop = job.stop or Stop(StopReason.RUNTIME, unwind_by=now)
                job.stop.was_acknowledged = True
                job.stop.traceback = traceback
                job.stop.has_unwound = True
                self._stopping_jobs.add(job)

    def _enter(self, job: HeldJob, stage: Stage, time_limit: float, now: float) -> None:
        job.stage = stage
        job.stage_began_at = now
        job.time_limit = time_limit
        job.deadline = now + time_limit
        # The stage that timed out has ended after all, or let itself be cancelled.
        self._withdraw_timeout(job)

    def _withdraw_timeout(self, job: HeldJob) -> None:
        if job.stop and job.stop.reason is StopReason.TIMEOUT:
            job.stop = None
            self._stopping_jobs.discard(job)

    def _remove(self, job: HeldJob) -> HeldJob:
        del self.jobs[job.ticket]
        self._stopping_jobs.discard(job)
        job.stage = Stage.WAITING
        job.deadline = inf
        job.stop = None
        return job

    def _reap(self, crashed: bool) -> None:
        """Kill what is left of the process, and pass each of its jobs to the owner."""
        how_it_ended = self.child.kill()
        while self.read():
            pass
        self.is_dead = True
        self.is_closed = True
        if crashed and self.is_ready and not self.was_told_to_exit:
            log.warning("A process with %d job(s) in it %s.", len(self.jobs), how_it_ended)
        crash = how_it_ended if crashed else None
        for job, next_step in assign_blame(list(self.jobs.values()), crash, self._clock()).items():
            self._remove(job)
            if next_step in (Next.RUN_AGAIN, Next.RUN_ALONE, Next.SETTLE):
                self.owner.job_needs_process(job)
            elif next_step is Next.HAND_BACK:
                self.owner.job_needs_hand_back(job)
            else:
                self.owner.job_finished(job, leave_on_queue("Its process keeps dying."), 0, None)
