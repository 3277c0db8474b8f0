"""Dispatching many jobs: in batches, several at once, holding only a window of them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, Unpack

from sqsjobs.connections.base import MAX_BYTES
from sqsjobs.connections.batch_calls import PARALLEL_CALLS
from sqsjobs.connections.sender import MessageSender
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.send import PreparedJob, Routing
from sqsjobs.core.dispatch.shipment import Shipment
from sqsjobs.errors import DispatchError, SqsJobsError

if TYPE_CHECKING:
    from sqsjobs.core.job import Job

WINDOW_JOBS, WINDOW_BYTES, WINDOW_SECONDS = 1000, 16 * MAX_BYTES, 1.0
MAX_REFUSALS = 1000


class BulkReceipt(NamedTuple):
    queued: int = 0
    deferred: int = 0
    duplicate: int = 0


def dispatch_many(jobs: Iterable[Job], **routing: Unpack[Routing]) -> BulkReceipt:
    """Dispatch each job. If some cannot be queued, DispatchError says which."""
    if routing.get("deduplication_id"):
        raise TypeError("dispatch_many() takes no deduplication_id: it would keep only one job.")
    return dispatch_each(jobs, lambda job: send.prepare(job, **routing))


def dispatch_each(jobs: Iterable[Job], prepare: Callable[[Job], PreparedJob]) -> BulkReceipt:
    unread = iter(jobs)
    with _Bulk() as bulk:
        for job in unread:
            bulk.add(job, prepare)
            if bulk.hopeless:
                break
    if not bulk.refused:
        return BulkReceipt(**bulk.counts)
    if isinstance(jobs, Collection):
        bulk.refused += [(job, bulk.refused[0][1]) for job in unread]
    raise bulk.failure(unread)


class _Bulk:
    """One window is sent in the background while the caller's thread fills the next."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.refused: list[tuple[Job, Exception]] = []
        self.hopeless = False
        self._window: list[tuple[Job, PreparedJob]] = []
        self._bytes, self._opened = 0, time.monotonic()
        self._sent: list[tuple[Job, PreparedJob]] = []
        self._sending: Shipment | None = None
        self._pool = ThreadPoolExecutor(PARALLEL_CALLS + 1, "sqsjobs-send")
        self._sender = MessageSender(self._pool)

    def __enter__(self) -> _Bulk:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        # Also when the caller's generator raised: what it had yielded is still sent.
        with self._pool:
            self._flush()
            self._collect()
        if isinstance(error, Exception) and self.refused:  # or it would hide those refusals
            raise self.failure(iter(())) from error

    def add(self, job: Job, prepare: Callable[[Job], PreparedJob]) -> None:
        try:
            prepared = prepare(job)
            if send.defer(prepared):
                self.counts["deferred"] += 1
            elif not prepared.connection.shared:  # in order, and on the caller's thread
                self.counts[send.send_now(prepared)] += 1
            else:
                self._hold(job, prepared)
        except SqsJobsError as error:
            # Its FIFO group may not be known, so nothing may go after it.
            self.refused.append((job, error))
            self.hopeless = True

    def failure(self, unread: Iterator[Job]) -> DispatchError:
        first_job, first_error = self.refused[0]
        return DispatchError(
            f"{len(self.refused)} job(s) were not queued (see this error's .jobs"
            f"{' and .unread' if self.hopeless else ''}); {self.counts['queued']} were. "
            f"The first is a {type(first_job).__name__}: {first_error}",
            [job for job, _ in self.refused],
            [error for _, error in self.refused],
            unread,
        )

    def _hold(self, job: Job, prepared: PreparedJob) -> None:
        for feature in prepared.features:
            feature.on_deferred(prepared)
        self._window.append((job, prepared))
        self._bytes += len(prepared.envelope.dump())
        slow = time.monotonic() - self._opened > WINDOW_SECONDS
        if slow or len(self._window) >= WINDOW_JOBS or self._bytes >= WINDOW_BYTES:
            self._flush()

    def _flush(self) -> None:
        self._collect()
        self._sent, self._window = self._window, []
        self._sending = Shipment([prepared for _, prepared in self._sent], self._sender, self._pool)
        self._bytes, self._opened = 0, time.monotonic()

    def _collect(self) -> None:
        if self._sending:
            errors, duplicates = self._sending.finish(), self._sending.duplicates
            self.refused += [(self._sent[index][0], errors[index]) for index in sorted(errors)]
            self.counts.update(queued=len(self._sent) - len(errors) - duplicates)
            self.counts.update(duplicate=duplicates)
        self._sent, self._sending = [], None
        if self._sender.outage or len(self.refused) >= MAX_REFUSALS:
            self.hopeless = True
