"""The job processes: keeping enough of them alive, and giving each its work.

Shared processes run up to `--concurrency` jobs at once. While jobs are quick, each also gets a few
jobs ahead of time, so that it never waits for the supervisor. A replacement is started as soon as a
process stops taking work, and not when it is gone.

A job that must run alone (see `runner/blame.py`) gets an extra process, so it holds up no other.
With a concurrency of 1 every job runs alone anyway, and no extra process is needed.
"""

from collections import deque
from collections.abc import Callable
from math import ceil, inf
from typing import Protocol

from sqsjobs._util.backoff import backoff_pauses
from sqsjobs._util.logs import log
from sqsjobs.errors import ConfigurationError
from sqsjobs.runner import frames
from sqsjobs.runner.held_job import HeldJob, Stage, StopReason
from sqsjobs.runner.job_process import JobProcess
from sqsjobs.worker.buffer import Buffer
from sqsjobs.worker.config import Config

PREFETCH_S = 0.02  # How much work a process is given ahead of time.
MAX_PREFETCH = 100
STALLED_AFTER_S = 0.1  # A process that has finished no job for this long loses its prefetched ones.
START_WITHIN_S = 1.0  # A job that its process has not started by then is taken back.
SLOW_START_S = 3  # If the app takes longer to import, a spare is started ahead of a likely timeout.
KEEP_SPARE_S = 600


class ProcessFactory(Protocol):
    """The pool's I/O."""

    def start(self) -> JobProcess:
        """Start a process, and have its frames read as they arrive."""

    def flush(self, process: JobProcess) -> None:
        """Send the frames that are queued for it."""

    def discard(self, process: JobProcess) -> None:
        """Let go of a process that is dead."""


class Pool:
    """Decides which processes exist, and which job goes to which."""

    def __init__(self, config: Config, factory: ProcessFactory, clock: Callable[[], float]) -> None:
        self.has_started = False
        self.last_ready_at = clock()  # When a process was last seen ready.
        self.typical_job_seconds = inf
        self.failed_starts = 0  # In a row.
        self._config = config
        self._factory = factory
        self._clock = clock
        self._shared: list[JobProcess] = []
        self._isolated: list[JobProcess] = []  # Each runs one job at a time.
        self._seconds_to_start = 0.0
        self._keep_spare_until = 0.0
        self._no_starts_before = 0.0
        self._pauses_after_failed_start = backoff_pauses(0.5, 10)
        self._starting: set[JobProcess] = set()

    @property
    def processes(self) -> list[JobProcess]:
        return self._shared + self._isolated

    @property
    def job_count(self) -> int:
        """The number of jobs in processes, whether running or prefetched."""
        return sum(len(process.jobs) for process in self.processes)

    def running_jobs(self) -> list[HeldJob]:
        jobs = (job for process in self.processes for job in process.jobs.values())
        return [job for job in jobs if job.stage is not Stage.WAITING]

    def accepting(self) -> list[JobProcess]:
        """Return the shared processes that take jobs now. A spare is not among them."""
        in_use = [each for each in self._shared if each.is_ready and not each.is_closed]
        return [each for each in in_use[: self._config.processes] if each.accepts_jobs]

    def free_slots(self) -> int:
        concurrency = self._config.concurrency
        return sum(max(concurrency - len(process.jobs), 0) for process in self.accepting())

    def note_job_time(self, seconds: float) -> None:
        """Learn how long jobs take lately."""
        if self.typical_job_seconds == inf:
            self.typical_job_seconds = seconds
        self.typical_job_seconds = self.typical_job_seconds * 0.8 + seconds * 0.2

    def give_out(self, buffer: Buffer, budget: float) -> None:
        """Move jobs from the buffer to processes. `budget` limits the ordinary jobs only."""
        now = self._clock()
        shared = self.accepting()
        slots = self._config.concurrency
        self._fill_free_slots(buffer.to_settle, shared, slots, now)
        alone = shared if slots == 1 else [each for each in self._isolated if each.accepts_jobs]
        self._fill_free_slots(buffer.to_run_alone, alone, 1, now)

        budget -= self._spread(buffer, shared, slots, budget, now)
        prefetch = int(min(PREFETCH_S * slots / max(self.typical_job_seconds, 1e-6), MAX_PREFETCH))
        # A process is topped up when half is gone, so that one write to it carries many jobs.
        running_low = [
            process
            for process in shared
            if _finished_recently(process, now) and len(process.jobs) <= slots + prefetch // 2
        ]
        self._spread(buffer, running_low, slots + prefetch, budget, now)

    def flush(self) -> None:
        for process in self.processes:
            self._factory.flush(process)

    def tick(self, buffer: Buffer, is_stopping: bool) -> None:
        """Let each process act on the time, and start and close processes as needed.

        Raises:
            ConfigurationError: No process has ever been able to start.
        """
        now = self._clock()
        for process in self.processes:
            process.tick()
            if process.is_ready:
                self._note_ready(process, now)
            if process.is_dead:
                self._remove(process, now, is_stopping)
            elif len(process.jobs) > self._config.concurrency and not _finished_recently(
                process, now
            ):
                process.child.send(frames.Recall())  # Its prefetched jobs are behind a slow one.

        if is_stopping:
            wanted = 1 if buffer.to_settle else 0  # A job that was killed has yet to be settled.
        else:
            wanted = self._config.processes + self._wants_spare(now)
        self._resize(self._shared, wanted, limit=2 * self._config.processes + 1, now=now)
        if self._config.concurrency > 1:
            busy = sum(bool(each.jobs) and not each.is_closed for each in self._isolated)
            wanted = busy + len(buffer.to_run_alone)
            self._resize(self._isolated, wanted, limit=max(self._config.processes, 2), now=now)

    def stop_job(self, job: HeldJob) -> None:
        """Stop the job, through no fault of its own, if it is in a process."""
        for process in self.processes:
            if process.jobs.get(job.ticket) is job:
                process.stop(job, StopReason.RUNTIME)

    def kill_all(self) -> None:
        for process in self.processes:
            process.kill()
            self._remove(process, self._clock(), is_stopping=True)

    def _fill_free_slots(
        self, jobs: deque[HeldJob], processes: list[JobProcess], slots: int, now: float
    ) -> None:
        while jobs and processes:
            emptiest = min(processes, key=lambda process: len(process.jobs))
            if len(emptiest.jobs) >= slots:
                return
            _give(emptiest, jobs.popleft(), slots, now)

    def _spread(
        self, buffer: Buffer, processes: list[JobProcess], depth: int, budget: float, now: float
    ) -> int:
        """Share ordinary jobs out evenly, until each process has `depth`. Return how many."""
        count = int(min(buffer.ready, budget))
        given = 0
        while given < count:
            processes = [process for process in processes if len(process.jobs) < depth]
            if not processes:
                break
            share = ceil((count - given) / len(processes))
            for process in sorted(processes, key=lambda each: len(each.jobs)):
                for _ in range(min(share, depth - len(process.jobs), count - given)):
                    _give(process, buffer.take(), self._config.concurrency, now)
                    given += 1
        return given

    def _wants_spare(self, now: float) -> bool:
        if self._seconds_to_start > SLOW_START_S:
            for job in self.running_jobs():
                time_left = job.deadline - now
                if time_left < min(self._seconds_to_start, job.time_limit / 2):
                    self._keep_spare_until = now + KEEP_SPARE_S
        return now < self._keep_spare_until

    def _resize(self, group: list[JobProcess], wanted: int, limit: int, now: float) -> None:
        """Have `wanted` processes that are not closed, and at most `limit` with those that are."""
        open_processes = [process for process in group if not process.is_closed]
        surplus = max(len(open_processes) - wanted, 0)
        idle = [process for process in reversed(open_processes) if not process.jobs]
        for process in idle[:surplus]:
            process.close()
        if now >= self._no_starts_before:
            for _ in range(min(wanted - len(open_processes), limit - len(group))):
                process = self._factory.start()
                group.append(process)
                self._starting.add(process)

    def _note_ready(self, process: JobProcess, now: float) -> None:
        self.has_started = True
        self.last_ready_at = now
        if process in self._starting:
            self._starting.remove(process)
            self._seconds_to_start = now - process.child.launched_at
            self.failed_starts = 0
            self._pauses_after_failed_start = backoff_pauses(0.5, 10)

    def _remove(self, process: JobProcess, now: float, is_stopping: bool) -> None:
        (self._shared if process in self._shared else self._isolated).remove(process)
        self._starting.discard(process)
        self._factory.discard(process)
        if process.is_ready or process.was_told_to_exit:
            return
        self.failed_starts += 1
        self._no_starts_before = now + next(self._pauses_after_failed_start)
        if is_stopping:
            return
        if self.has_started:
            log.error("A job process could not start. %s", process.start_error)
        elif process.start_error:
            raise ConfigurationError(process.start_error)
        elif self.failed_starts >= 3 * self._config.processes:
            raise ConfigurationError("The job processes die as they start. See the error above.")


def _give(process: JobProcess, job: HeldJob, threads: int, now: float) -> None:
    # The allowance grows, so that a job starts in the end even on a machine that is overloaded.
    process.give(job, threads, start_by=now + START_WITHIN_S * 2 ** min(job.missed_starts, 5))


def _finished_recently(process: JobProcess, now: float) -> bool:
    return now - process.finished_a_job_at < STALLED_AFTER_S
