"""Carrying out settlements: in batches, and outside the jobs' slots.

A job's next state is sent first, while its lease is still renewed. Only when SQS has confirmed that
is the original message deleted or hidden. Through an outage each call is repeated, and no job waits
for it.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from sqsjobs._util.backoff import backoff_pauses
from sqsjobs._util.logs import log
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import BATCH, MAX_BYTES, QueueInfo, Refusals, is_fifo
from sqsjobs.core.execute import hand_back, settle
from sqsjobs.core.execute.settlement import MAKE_VISIBLE, Settlement
from sqsjobs.errors import AccessDenied, QueueNotFound, ServiceError, Unavailable
from sqsjobs.runner.held_job import HeldJob
from sqsjobs.worker.coordinator import Coordinator
from sqsjobs.worker.leases import Leases, refusals_of

LINGER_S = 0.1  # How long a delete waits for others to share its request.


class _Call(Enum):
    SEND = auto()
    DELETE = auto()
    HIDE = auto()


class _Entry(NamedTuple):
    job: HeldJob
    settlement: Settlement
    give_up_at: float = 0  # For a delete or a hide. A send is given up when the lease is lost.


_Destination = tuple[_Call, str]
"""A kind of call, and the queue that it is for."""


class Completer:
    """Sends, deletes and hides messages. `on_fifo_job_left` hears how each FIFO job ended."""

    def __init__(
        self,
        connection: AsyncConnection,
        limits: Mapping[str, QueueInfo],
        leases: Leases,
        coordinator: Coordinator,
        on_fifo_job_left: Callable[[HeldJob, int | None], None],
    ) -> None:
        self.pending = 0  # The number of jobs that have been passed in, and are not done with.
        self.round_trip: float | None = None  # The seconds that a call has lately taken.
        self._connection = connection
        self._limits = limits
        self._leases = leases
        self._coordinator = coordinator
        self._on_fifo_job_left = on_fifo_job_left
        self._waiting: defaultdict[_Destination, list[_Entry]] = defaultdict(list)
        self._calls_in_flight: Counter[_Destination] = Counter()
        self._linger_until = 0.0

    def complete(self, job: HeldJob, settlement: Settlement) -> None:
        """Carry out a settlement. The calls are made by `flush`."""
        self.pending += 1
        self._start(job, settlement)

    def hand_back(self, job: HeldJob, *, as_copy: bool = False) -> None:
        """Put a job back on its queue, with whatever it has gained here."""
        previous = job.previous_run
        limits = self._limits[job.message.queue]
        if not as_copy and hand_back.can_simply_reappear(job.message, limits, previous):
            self.complete(job, MAKE_VISIBLE)
            return
        connection = self._connection.connection
        self.pending += 1
        self._start_when_ready(job, lambda: hand_back.hand_back(job.message, connection, previous))

    def flush(self) -> None:
        """Make a call for each full batch, and for each smaller one that has waited enough."""
        now = self._coordinator.now()
        has_lingered = now >= self._linger_until
        for destination, entries in self._waiting.items():
            call, queue = destination
            if call is _Call.DELETE and not is_fifo(queue):
                may_go_unfilled = has_lingered
            else:
                # Something waits for these, so they gather only while another call is on its way.
                may_go_unfilled = not self._calls_in_flight[destination]
            while len(entries) >= BATCH or (entries and may_go_unfilled):
                self._calls_in_flight[destination] += 1
                self._coordinator.spawn(self._make_call(destination, _take_batch(call, entries)))
                if call is _Call.DELETE:
                    self._linger_until = now + LINGER_S

    def _start(self, job: HeldJob, settlement: Settlement) -> None:
        if settlement.is_fatal:
            self._coordinator.abort(ServiceError(settlement.error))
        if not settlement.send:
            self._acknowledge(job, settlement)
        elif self._leases.holds(job):
            self._waiting[_Call.SEND, settlement.send.queue].append(_Entry(job, settlement))
        else:  # Another worker may have the original by now, so a copy would be a second job.
            self._done_with(job, hidden_for=0)

    def _start_when_ready(self, job: HeldJob, make_settlement: Callable[[], Settlement]) -> None:
        async def start() -> None:
            self._start(job, await asyncio.to_thread(make_settlement))
            self._coordinator.wake()

        self._coordinator.spawn(start())

    def _acknowledge(self, job: HeldJob, settlement: Settlement) -> None:
        """Delete or hide the original message."""
        expires_at = self._leases.release(job)
        queue = job.message.queue
        if settlement.hide_for is None:  # A delete is worth trying even after the lease is lost.
            give_up_at = self._coordinator.now() + 2 * self._leases.seconds
            self._waiting[_Call.DELETE, queue].append(_Entry(job, settlement, give_up_at))
        elif expires_at:
            self._waiting[_Call.HIDE, queue].append(_Entry(job, settlement, expires_at))
        else:
            self._done_with(job, hidden_for=0)

    async def _make_call(self, destination: _Destination, entries: list[_Entry]) -> None:
        call, queue = destination
        pauses = backoff_pauses(first=0.1, longest=2)
        try:
            refused = await self._request(call, queue, entries)
        finally:
            self._calls_in_flight[destination] -= 1
        while True:
            entries = [
                entry
                for index, entry in enumerate(entries)
                if self._must_repeat(call, entry, refused.get(index))
            ]
            if self._coordinator_is_waiting(call, queue):
                self._coordinator.wake()
            if not entries:
                return
            pause = next(pauses)
            if call is _Call.SEND and pause > 0.2:  # A first failure is routine.
                error = next(iter(refused.values()))
                log.warning("The outcome of %d job(s) is not stored yet. %s", len(entries), error)
            await asyncio.sleep(pause)
            refused = await self._request(call, queue, entries)

    def _coordinator_is_waiting(self, call: _Call, queue: str) -> bool:
        """Nothing waits for a standard queue's deletes, and they are most of the calls."""
        return call is not _Call.DELETE or is_fifo(queue)

    async def _request(self, call: _Call, queue: str, entries: list[_Entry]) -> Refusals:
        if call is _Call.SEND:
            messages = [entry.settlement.send.entry() for entry in entries if entry.settlement.send]
            request = self._connection.send(queue, messages)
        elif call is _Call.DELETE:
            request = self._connection.delete(queue, [each.job.message.handle for each in entries])
        else:
            for entry in entries:  # A renewal that arrived after the hide would overwrite it.
                await self._leases.wait_for_renewal(entry.job)
            changes = [(each.job.message.handle, each.settlement.hide_for or 0) for each in entries]
            request = self._connection.hide(queue, changes)
        began = self._coordinator.now()
        refused = await refusals_of(request, len(entries))
        if not refused:
            seconds = self._coordinator.now() - began
            self.round_trip = 0.8 * (self.round_trip or seconds) + 0.2 * seconds
        return refused

    def _must_repeat(self, call: _Call, entry: _Entry, error: ServiceError | None) -> bool:
        """Act on one entry's result. Return True if the call is to be made for it again."""
        job = entry.job
        if call is _Call.SEND:
            return self._after_send(entry, error)
        if isinstance(error, Unavailable) and self._coordinator.now() < entry.give_up_at:
            return True
        if isinstance(error, AccessDenied | QueueNotFound):
            self._coordinator.abort(error)  # Going on would only run jobs twice.
        if error and call is _Call.DELETE:
            log.warning("Message %s may be delivered again. %s", job.message.id, error)
        self._done_with(job, hidden_for=0 if error else entry.settlement.hide_for)
        return False

    def _after_send(self, entry: _Entry, error: ServiceError | None) -> bool:
        job = entry.job
        sent = entry.settlement.send
        if not error or not sent:
            self._acknowledge(job, entry.settlement)
        elif not self._leases.holds(job):
            self._done_with(job, hidden_for=0)
        elif isinstance(error, Unavailable):
            return True
        else:
            connection = self._connection.connection
            self._start_when_ready(
                job, lambda: settle.after_refused_send(job.message, sent, error, connection)
            )
        return False

    def _done_with(self, job: HeldJob, hidden_for: int | None) -> None:
        """`hidden_for` is None only if the message is surely deleted."""
        self.pending -= 1
        if job.fifo_group:
            self._on_fifo_job_left(job, hidden_for)


def _take_batch(call: _Call, entries: list[_Entry]) -> list[_Entry]:
    """Remove and return as many of the first entries as one call can take."""
    batch = entries[:BATCH]
    if call is _Call.SEND:
        size = 0
        for index, entry in enumerate(batch):
            size += len(entry.settlement.send.body.encode()) if entry.settlement.send else 0
            if index and size > MAX_BYTES:
                batch = batch[:index]
                break
    del entries[: len(batch)]
    return batch
