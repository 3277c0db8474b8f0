"""Sending many prepared jobs.

`dispatch_many`, a commit, the outbox and a batch all send through `BulkSender`. They work through
their jobs a window at a time, so that memory stays bounded however many there are.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self, TypeVar

from sqsjobs.connections.base import MAX_BYTES, is_fifo
from sqsjobs.connections.batch_calls import PARALLEL_CALLS
from sqsjobs.connections.sender import MessageSender, OutgoingMessage
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepared import PreparedJob, Status
from sqsjobs.core.extensions import AskAgain
from sqsjobs.errors import SqsJobsError, Unavailable

Item = TypeVar("Item")

Result = Status | Exception
"""What became of one job: "queued", "duplicate", or the reason why it was not queued."""

WINDOW_JOBS = 1000
WINDOW_BYTES = 16 * MAX_BYTES
WINDOW_SECONDS = 1.0  # A slow generator's first jobs are not kept waiting for a full window.


def windows(items: Iterable[Item], job_of: Callable[[Item], PreparedJob]) -> Iterator[list[Item]]:
    """Group items into windows. If `items` raises, what it gave before is still yielded first."""
    window: list[Item] = []
    size = 0
    closes_at = time.monotonic() + WINDOW_SECONDS
    try:
        for item in items:
            window.append(item)
            size += len(job_of(item).envelope.dump())
            if len(window) >= WINDOW_JOBS or size >= WINDOW_BYTES or time.monotonic() > closes_at:
                yield window
                window = []
                size = 0
                closes_at = time.monotonic() + WINDOW_SECONDS
    except (Exception, KeyboardInterrupt, SystemExit):
        if window:
            yield window
        raise
    if window:
        yield window


class BulkSender:
    """Sends prepared jobs past their extensions, ten to a call and several calls at once.

    Use it in a `with` block. Once a job of a FIFO group has not been queued, this sender refuses
    the rest of that group.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(PARALLEL_CALLS, "sqsjobs-send")
        self._message_sender = MessageSender(self._pool)
        self._store_outage: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown()

    @property
    def has_given_up(self) -> bool:
        """Whether so many calls have failed in a row that no more are made."""
        return self._message_sender.outage is not None

    def send_all(self, jobs: Iterable[PreparedJob]) -> list[Result]:
        """Send any number of jobs, announce those that were queued, and return each result."""
        results: list[Result] = []
        for window in windows(jobs, lambda prepared: prepared):
            window_results = self.send_window(window)
            announce(window, window_results)
            results += window_results
        return results

    def send_window(self, jobs: Sequence[PreparedJob]) -> list[Result]:
        """Send the jobs and return each result. The caller must `announce` them afterwards."""
        results: dict[PreparedJob, Result] = {}
        for _ in send.ask_again_rounds():
            results |= self._send_round([prepared for prepared in jobs if prepared not in results])
            if all(prepared in results for prepared in jobs):
                break
        return [results[prepared] for prepared in jobs]

    def _send_round(self, jobs: Sequence[PreparedJob]) -> dict[PreparedJob, Result]:
        """Send the jobs. Those that must wait because of an `AskAgain` get no result."""
        results: dict[PreparedJob, Result] = {}
        # Each job that was dropped, and the one in this window that it repeats.
        repeats: dict[PreparedJob, PreparedJob] = {}

        def ask_extensions(same_key: list[PreparedJob]) -> None:
            earlier = None
            with suppress(AskAgain):
                for prepared in same_key:
                    results[prepared] = self._before_send(prepared, earlier)
                    if results[prepared] == "queued":
                        earlier = prepared
                    elif results[prepared] == "duplicate" and earlier:
                        repeats[prepared] = earlier

        def tell_extensions(same_key: list[PreparedJob]) -> None:
            for prepared in same_key:
                send.after_send(prepared, queued=results.get(prepared) == "queued")

        self._by_contention_key(ask_extensions, jobs)
        agreed = [prepared for prepared in jobs if results.get(prepared) == "queued"]
        _hold_back_fifo_groups(jobs, results)

        # A job that already has an error goes along, so that it blocks the rest of its FIFO group.
        answered = [prepared for prepared in jobs if prepared in results]
        not_dropped = [prepared for prepared in answered if results[prepared] != "duplicate"]
        messages = [_message(prepared, results[prepared]) for prepared in not_dropped]
        for index, error in self._message_sender.send(messages).items():
            results[not_dropped[index]] = error

        self._by_contention_key(tell_extensions, agreed)
        for prepared, earlier in repeats.items():
            if earlier not in results:
                results.pop(prepared, None)
            elif results[earlier] != "queued":  # It is no duplicate of a job that does not exist.
                results[prepared] = results[earlier]
        return results

    def _before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> Result:
        """Return "queued" for a job that may be sent."""
        outage = self._store_outage or self._message_sender.outage
        if outage and _contention_key(prepared):  # Each job would wait for the store in vain.
            return outage
        try:
            return "queued" if send.before_send(prepared, earlier) else "duplicate"
        except SqsJobsError as error:
            if isinstance(error, Unavailable):
                self._store_outage = error
            return error

    def _by_contention_key(
        self, step: Callable[[list[PreparedJob]], None], jobs: Iterable[PreparedJob]
    ) -> None:
        """Call `step` with each key's jobs. The keys wait on the store, so they go in parallel."""
        by_key: defaultdict[str, list[PreparedJob]] = defaultdict(list)
        for prepared in jobs:
            key = _contention_key(prepared)
            if key:
                by_key[key].append(prepared)
            else:
                step([prepared])
        list(self._pool.map(step, by_key.values()))


def announce(jobs: Sequence[PreparedJob], results: Sequence[Result]) -> None:
    """Announce those of the jobs that were queued."""
    for prepared, result in zip(jobs, results, strict=True):
        if result == "queued":
            send.announce_queued(prepared)


def _hold_back_fifo_groups(jobs: Sequence[PreparedJob], results: dict[PreparedJob, Result]) -> None:
    """Remove the result of each job that would overtake one of its FIFO group which has none."""
    waiting_groups: set[tuple[str, str | None]] = set()
    for prepared in jobs:
        group = (prepared.queue, prepared.envelope.group)
        if group in waiting_groups:
            results.pop(prepared, None)
        elif prepared not in results and is_fifo(prepared.queue):
            waiting_groups.add(group)


def _contention_key(prepared: PreparedJob) -> str | None:
    for extension in send.extensions_of(prepared):
        key = extension.contention_key(prepared)
        if key:
            return key
    return None


def _message(prepared: PreparedJob, result: Result) -> OutgoingMessage:
    entry = send.entry_for(prepared.queue, prepared.envelope, prepared.deduplication_id)
    error = result if isinstance(result, Exception) else None
    return OutgoingMessage(prepared.connection, prepared.queue, entry, error)
