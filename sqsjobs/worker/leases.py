"""Keeping every message that the worker holds hidden from other workers.

A lease is the message's visibility timeout. Once any lease is a third over, all that are more than
a sixth over are renewed together, so that renewals share requests.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from sqsjobs._util.logs import log
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import BATCH, Refusals
from sqsjobs.errors import AccessDenied, QueueNotFound, ServiceError, SqsJobsError, Unavailable
from sqsjobs.runner.held_job import HeldJob
from sqsjobs.worker.coordinator import Coordinator


class Leases:
    """Renews leases, and calls `on_lost` for a job whose lease cannot be kept."""

    def __init__(
        self,
        connection: AsyncConnection,
        seconds: int,
        coordinator: Coordinator,
        on_lost: Callable[[HeldJob], None],
    ) -> None:
        self.seconds = seconds
        self._connection = connection
        self._coordinator = coordinator
        self._on_lost = on_lost
        self._expires_at: dict[HeldJob, float] = {}
        self._renewals_in_flight: dict[HeldJob, asyncio.Event] = {}
        self._next_check_at = 0.0

    def hold(self, jobs: list[HeldJob]) -> None:
        """Start renewing the leases of jobs that have just been received."""
        self._expires_at.update(dict.fromkeys(jobs, self._coordinator.now() + self.seconds))

    def holds(self, job: HeldJob) -> bool:
        """Whether the job's lease is still being renewed."""
        return job in self._expires_at

    def release(self, job: HeldJob) -> float | None:
        """Stop renewing. Return when the lease expires, or None if it was lost already."""
        return self._expires_at.pop(job, None)

    async def wait_for_renewal(self, job: HeldJob) -> None:
        """Wait until no renewal of this job's lease is on its way."""
        renewal = self._renewals_in_flight.get(job)
        if renewal:
            await renewal.wait()

    def renew(self) -> None:
        """Start the renewals that are due. Call this often."""
        now = self._coordinator.now()
        if now < self._next_check_at:
            return
        self._next_check_at = now + min(self.seconds / 20, 1)
        share_left = {job: (end - now) / self.seconds for job, end in self._expires_at.items()}
        if min(share_left.values(), default=1) > 2 / 3:
            return
        due: defaultdict[str, list[HeldJob]] = defaultdict(list)
        for job, share in share_left.items():
            if share < 1 / 10:  # What is left is for stopping the job before others can see it.
                self._lose(job, "it could not be renewed in time")
            elif share < 5 / 6 and job not in self._renewals_in_flight:
                due[job.message.queue].append(job)
        for queue, jobs in due.items():
            for start in range(0, len(jobs), BATCH):
                batch = jobs[start : start + BATCH]
                self._renewals_in_flight.update(dict.fromkeys(batch, asyncio.Event()))
                self._coordinator.spawn(self._renew_batch(queue, batch))

    async def _renew_batch(self, queue: str, jobs: list[HeldJob]) -> None:
        expires_at = self._coordinator.now() + self.seconds
        entries = [(job.message.handle, self.seconds) for job in jobs]
        refused = await refusals_of(self._connection.hide(queue, entries), len(jobs))
        for index, job in enumerate(jobs):
            self._renewals_in_flight.pop(job).set()
            error = refused.get(index)
            if not error:
                if job in self._expires_at:
                    self._expires_at[job] = expires_at
            elif isinstance(error, AccessDenied | QueueNotFound):
                self._coordinator.abort(error)  # Going on would only run jobs twice.
            elif not isinstance(error, Unavailable):
                self._lose(job, str(error))

    def _lose(self, job: HeldJob, reason: str) -> None:
        if self.release(job):
            log.warning("The lease on message %s is lost: %s", job.message.id, reason)
            self._on_lost(job)


async def refusals_of(batch_call: Awaitable[Refusals], entry_count: int) -> Refusals:
    """Await a batch call. If it fails as a whole, return that error for each of its entries."""
    error: ServiceError
    try:
        return await batch_call
    except (AccessDenied, QueueNotFound) as permanent:
        error = permanent
    except SqsJobsError as other:
        error = Unavailable(str(other))
    return dict.fromkeys(range(entry_count), error)
