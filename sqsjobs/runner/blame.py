"""What becomes of each job in a process that has died or been killed.

A job loses a try only in these cases:

- It ran past its timeout, and either the process answered the interrupt or it was the only job at
  work there. Otherwise another job may have frozen the process, and used up this one's time.
- The process crashed, and it was the only job at work there.

Every other job that was cut short keeps its tries. If the cause was a crash, a frozen process or
another job's timeout, it runs again in a process of its own. There the job that caused it does no
harm to others, and a healthy job cannot be interrupted by a neighbour a second time.
"""

from collections.abc import Sequence
from enum import Enum, auto

from sqsjobs.runner.frames import Charge
from sqsjobs.runner.held_job import HeldJob, Stage, StopReason

MAX_PROCESS_DEATHS = 3


class Next(Enum):
    """Where a job goes after its process has died. The first three need another process."""

    RUN_AGAIN = auto()  # It had not started.
    RUN_ALONE = auto()  # It goes on in a process of its own, with no try spent.
    SETTLE = auto()  # It is at fault, and its `charge` is to be turned into a retry or a failure.
    HAND_BACK = auto()  # The runtime itself stopped it, so it goes back to its queue.
    GIVE_UP = auto()  # Processes keep dying around it, so it is left to the queue's redrive.


def assign_blame(jobs: Sequence[HeldJob], crash: str | None, now: float) -> dict[HeldJob, Next]:
    """Set each job's `charge` or `must_run_alone`, and return where it is to go next.

    Args:
        jobs: All that were in the process.
        crash: How the process died, as in "exited with code 3". None if the parent killed it.
        now: The time on the monotonic clock.
    """
    at_work = sum(job.stage is not Stage.WAITING for job in jobs)
    return {job: _blame_one(job, crash, at_work, now) for job in jobs}


def _blame_one(job: HeldJob, crash: str | None, jobs_at_work: int, now: float) -> Next:
    if job.stage is Stage.WAITING:
        is_unexplained = crash and not jobs_at_work
        return _count_death(job, Next.RUN_AGAIN) if is_unexplained else Next.RUN_AGAIN

    stop = job.stop
    was_killed_without_a_stop = not stop and not crash  # As when the worker exits at once.
    if was_killed_without_a_stop or (stop and stop.reason is StopReason.RUNTIME):
        return Next.HAND_BACK

    was_alone = jobs_at_work == 1
    timeout_costs_a_try = (
        stop and stop.reason is StopReason.TIMEOUT and (stop.was_acknowledged or was_alone)
    )
    crash_costs_a_try = not stop and was_alone
    if not (timeout_costs_a_try or crash_costs_a_try):
        job.must_run_alone = True
        return Next.RUN_ALONE

    if job.stage is Stage.RUNNING:
        seconds = now - job.stage_began_at
        if stop:
            job.charge = Charge("timeout", stop.timeout_text, stop.traceback, seconds)
        else:
            job.charge = Charge("crash", f"Its process {crash}.", "", seconds)
        return Next.SETTLE

    # It was `failed()`, a listener or a follow-up that hung or crashed, and it may do so again.
    job.must_run_alone = True
    if job.stage is Stage.IN_FAILED_HOOK:  # The core counts how often that is begun.
        return Next.RUN_ALONE
    return _count_death(job, Next.RUN_ALONE)


def _count_death(job: HeldJob, within_the_limit: Next) -> Next:
    job.process_deaths += 1
    if job.process_deaths < MAX_PROCESS_DEATHS:
        return within_the_limit
    if job.process_deaths == MAX_PROCESS_DEATHS and job.state.saved_outcome:
        # Giving up would lose the saved outcome, and the job would run again.
        job.charge = Charge("crash", "Its process kept dying after the job had ended.", "", 0)
        return Next.SETTLE
    return Next.GIVE_UP
