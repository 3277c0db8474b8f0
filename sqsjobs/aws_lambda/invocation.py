"""One SQS event: which of its jobs start, and in what order.

The jobs go to the executor in waves. `async def` jobs make one wave and run at once. `def` jobs run
in turn. The event's first job always starts, and a later one only if it is likely to end before the
deadline, going by the recent runs of its class.
"""

import time
from inspect import iscoroutinefunction
from typing import cast

from sqsjobs.aws_lambda import executor
from sqsjobs.aws_lambda.completer import Completer
from sqsjobs.aws_lambda.executor import Deadlines, Wave
from sqsjobs.connections.base import Message
from sqsjobs.connections.fifo_order import FifoOrder
from sqsjobs.core.definition import registry
from sqsjobs.core.execute import hand_back, redrive
from sqsjobs.core.execute.runtime_hooks import Report
from sqsjobs.core.execute.settlement import Settlement
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import UnreadableMessage
from sqsjobs.runner.held_job import HeldJob

LONGEST_RESERVE_S = 10  # The most time that is kept back for storing outcomes.
FLUSH_TIMEOUT_S = 5

# The longest run of each job class in this function. It fades by a tenth with each shorter run.
_longest_run: dict[type | None, float] = {}


class _EventJob(HeldJob):
    def __init__(self, message: Message, position: int) -> None:
        super().__init__(message)
        self.position = position
        self.must_run_alone = redrive.must_run_alone(message)
        try:
            self.job_class = registry.find(Envelope.parse(message.body).job)
        except UnreadableMessage:
            self.job_class = None
        self.is_async = self.job_class is not None and iscoroutinefunction(self.job_class.handle)


class Invocation:
    """Runs one event. It is the `Owner` of the job process meanwhile."""

    def __init__(self, messages: list[Message], seconds_left: float, request_id: str = "") -> None:
        reserve = min(max(seconds_left / 10, 2), LONGEST_RESERVE_S, seconds_left / 2)
        ends_at = time.monotonic() + seconds_left
        stop_jobs_at = ends_at - reserve
        self.deadlines = Deadlines(stop_jobs_at, reserve / 5, stop_jobs_at + reserve / 2)
        self._request_id = request_id
        self._longest_run_in_event = 0.0
        jobs = [_EventJob(message, position) for position, message in enumerate(messages)]
        self._completer = Completer(jobs, give_up_at=ends_at - reserve / 5)
        self._fifo_order = FifoOrder[_EventJob]()
        self._waiting = [
            job
            for job in jobs
            if not hand_back.is_early(job.message) and self._fifo_order.add(job.fifo_group, job)
        ]
        self._first_job = next(iter(self._waiting), None)

    def run(self) -> list[Message]:
        """Run the jobs and settle them. Return the messages that Lambda must not delete."""
        try:
            for jobs in iter(self._take_next_wave, []):
                start_by: dict[HeldJob, float | None] = {job: self._start_by(job) for job in jobs}
                wave = Wave(start_by, jobs[0].is_async, self._first_job)
                executor.run(wave, self, self.deadlines, self._request_id)
                self._let_fifo_groups_go_on(jobs)
            return self._completer.finish()
        finally:
            flush_by = min(self.deadlines.kill_at, time.monotonic() + FLUSH_TIMEOUT_S)
            executor.flush_telemetry(flush_by)

    # The `Owner` protocol, by which the job process gives jobs back.

    def job_finished(
        self, job: HeldJob, settlement: Settlement, seconds: float, report: Report | None
    ) -> None:
        self._completer.settlements[job] = settlement
        self._note_run_time(cast(_EventJob, job), seconds)

    def job_needs_process(self, job: HeldJob) -> None:
        if job.charge:
            self._note_run_time(cast(_EventJob, job), job.charge.seconds)
        self._waiting.append(cast(_EventJob, job))

    def job_needs_hand_back(self, job: HeldJob) -> None:
        """Do nothing. The completer hands back every job that has no settlement."""

    def _take_next_wave(self) -> list[_EventJob]:
        now = time.monotonic()
        startable = [
            job for job in self._waiting if now < (self._start_by(job) or self.deadlines.kill_at)
        ]
        startable.sort(key=lambda job: job.position)
        wave = _choose_wave(startable)
        chosen = set(wave)
        self._waiting = [job for job in startable if job not in chosen]
        return wave

    def _start_by(self, job: _EventJob) -> float | None:
        if job.has_run or (job is self._first_job and not job.stage_began_at):
            return None
        expected_seconds = _longest_run.get(job.job_class, self._longest_run_in_event)
        return self.deadlines.stop_jobs_at - 1.2 * expected_seconds

    def _note_run_time(self, job: _EventJob, seconds: float) -> None:
        _longest_run[job.job_class] = max(seconds, _longest_run.get(job.job_class, 0) * 0.9)
        self._longest_run_in_event = max(self._longest_run_in_event, seconds)

    def _let_fifo_groups_go_on(self, jobs: list[_EventJob]) -> None:
        """A FIFO job may start only when the outcome of the one before it is safe."""
        fifo_jobs = [job for job in jobs if job.fifo_group]
        self._completer.send_next_states(fifo_jobs)
        for job in filter(self._completer.is_to_be_deleted, fifo_jobs):
            next_job = self._fifo_order.finish(job.fifo_group, job)
            if next_job:
                self._waiting.append(next_job)


def _choose_wave(jobs: list[_EventJob]) -> list[_EventJob]:
    for job in jobs:
        if job.has_run or job.must_run_alone:
            return [job]
    if not jobs or jobs[0].is_async:
        return [job for job in jobs if job.is_async]
    wave = []
    for job in jobs:
        if not job.is_async:
            wave.append(job)
            if job.job_class not in _longest_run:
                break  # How long this one takes decides whether later ones may start.
    return wave
