"""The jobs that the worker holds, but that are not in a process yet."""

from collections import deque
from collections.abc import Callable, Iterable

from sqsjobs.connections.fifo_order import FifoOrder
from sqsjobs.runner.held_job import HeldJob


class Buffer:
    """Keeps jobs in the order in which they should start.

    A FIFO job stays in `fifo_order` from its arrival until its delete is confirmed. It is offered
    to the pool only when it is first in its group.
    """

    def __init__(self, queues: Iterable[str]) -> None:
        # These have run. What is left is to settle them, which may include calling `failed()`.
        self.to_settle: deque[HeldJob] = deque()
        self.to_run_alone: deque[HeldJob] = deque()
        self.ready = 0  # The number of ordinary jobs, which `take` gives.
        self.fifo_order = FifoOrder[HeldJob]()
        self._by_queue: dict[str, deque[HeldJob]] = {queue: deque() for queue in queues}

    @property
    def has_jobs(self) -> bool:
        """Whether any job is waiting for a process."""
        return bool(self.ready or self.to_settle or self.to_run_alone)

    def add(self, job: HeldJob) -> None:
        """Take in a job that has just been received."""
        if self.fifo_order.add(job.fifo_group, job):
            self._place_for(job).append(job)

    def put_back(self, job: HeldJob) -> None:
        """Take in a job that has come back from a process. It goes first."""
        self._place_for(job).appendleft(job)

    def take(self) -> HeldJob:
        """Remove and return the next ordinary job, from the earliest queue that has one."""
        self.ready -= 1
        return next(filter(None, self._by_queue.values())).popleft()

    def remove(self, is_unwanted: Callable[[HeldJob], bool]) -> list[HeldJob]:
        """Remove and return the unwanted jobs, of those that are waiting for a process."""
        removed: list[HeldJob] = []
        for jobs in filter(None, (*self._by_queue.values(), self.to_settle, self.to_run_alone)):
            for _ in range(len(jobs)):
                job = jobs.popleft()
                (removed if is_unwanted(job) else jobs).append(job)
        self.ready = sum(map(len, self._by_queue.values()))
        return removed

    def finish_fifo_job(self, job: HeldJob) -> None:
        """Note that a FIFO job's message is deleted, so that the next of its group may start."""
        next_job = self.fifo_order.finish(job.fifo_group, job)
        if next_job:
            self._place_for(next_job).append(next_job)

    def _place_for(self, job: HeldJob) -> deque[HeldJob]:
        if job.must_run_alone and not job.charge:
            return self.to_run_alone
        if job.has_run:
            return self.to_settle
        self.ready += 1
        return self._by_queue[job.message.queue]
