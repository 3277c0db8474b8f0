"""Sending rows of the outbox, in the same way for producers, workers and the relay.

A row is locked, sent, and only then deleted, so two senders never both send it and a crash never
loses it. A row must not go before an older row that has the same order key. So a sender first
looks for such rows, and sends them along with the ones that it was asked for. If another sender
has locked one of them, it waits a little. If one cannot be sent, the rows behind it stay too.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from pydantic_core import to_json

from sqsjobs._util.backoff import backoff_pauses
from sqsjobs.connections.base import Connection
from sqsjobs.contrib.outbox import rows
from sqsjobs.contrib.outbox.rows import OrderKey, Row, StoredJob
from sqsjobs.contrib.outbox.table import ROWS_AT_ONCE, Search, Table
from sqsjobs.core.dispatch.bulk_sender import BulkSender
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.errors import SqsJobsError, Unavailable, UnreadableMessage

LOCK_WAIT_SECONDS = 5  # This is how long to wait for rows that another sender has locked.


class Sender:
    """One attempt at some rows. It remembers what failed, and does not try that again.

    Args:
        table: Where the rows are.
        own_jobs: The jobs that this process dispatched, by the ids of their rows.
        sends_rows_without_endpoint: Whether to send the rows that 0.1 wrote.

    Attributes:
        done: The ids of the rows that it has sent, or dropped as duplicates.
        errors: For each row that has to stay in the outbox, the reason, by the row's id.
    """

    def __init__(
        self,
        table: Table,
        own_jobs: Mapping[int, PreparedJob] | None = None,
        sends_rows_without_endpoint: bool = True,
    ) -> None:
        self.done: set[int] = set()
        self.errors: dict[int, Exception] = {}
        self._table = table
        self._own_jobs = own_jobs or {}
        self._sends_rows_without_endpoint = sends_rows_without_endpoint
        own_connections = dict.fromkeys(prepared.connection for prepared in self._own_jobs.values())
        self._connections = [*own_connections, *rows.app_connections()]
        self._blocked_keys: dict[OrderKey, Exception] = {}
        self._blocked_queues: dict[str, Exception] = {}
        self._failures_by_queue: Counter[str] = Counter()

    def connection_for(self, job: StoredJob) -> Connection | None:
        """Return the connection to send a row on, or None if it is for another endpoint."""
        if job.header is None and not self._sends_rows_without_endpoint:
            return None
        return rows.connection_for(job, self._connections)

    def send(self, jobs: Sequence[StoredJob]) -> None:
        """Send up to `ROWS_AT_ONCE` rows, which are given oldest first.

        Raises:
            SqsJobsError: The table cannot be used. An error in sending goes into `errors`.
        """
        wanted = [job for job in jobs if not self._is_blocked(job)]
        older = self._older_rows(wanted)
        postponed: list[StoredJob] = []
        if len(older) >= ROWS_AT_ONCE:
            # A request must not work through a whole backlog. It sends the oldest part of it, so
            # that a busy FIFO group catches up, and leaves its own ordered rows for later.
            postponed = [job for job in wanted if job.order_keys]
            wanted = [job for job in wanted if not job.order_keys]
            older = _without_gaps(older, postponed)
        waiting = sorted([*older, *wanted], key=lambda job: job.row.id)
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        for pause in backoff_pauses(first=0.02, longest=0.1):
            waiting = self._send_unlocked(waiting)
            if not waiting or time.monotonic() > give_up_at:
                break
            self._table.run_blocking(partial(time.sleep, pause))
        for job in waiting:
            self._fail(job, Unavailable("Another process is still sending it or an older job."))
        for job in postponed:
            if not self._is_blocked(job):
                self._fail(job, Unavailable("Many older jobs have to be sent first."))

    def _older_rows(self, jobs: Sequence[StoredJob]) -> list[StoredJob]:
        """Find the rows that must go before these. It stops once it has `ROWS_AT_ONCE`."""
        known_ids = {job.row.id for job in jobs}
        found: list[StoredJob] = []
        # An older row may have a second order key, so the search is repeated for what it finds.
        latest = [job for job in jobs if job.order_keys]
        while latest and len(found) < ROWS_AT_ONCE:
            newest_ids = {key: job.row.id for job in latest for key in job.order_keys}
            latest = []
            for job in self._readable(_search_for(newest_ids)):
                is_older = any(job.row.id < newest_ids.get(key, 0) for key in job.order_keys)
                if is_older and job.row.id not in known_ids and self.connection_for(job):
                    known_ids.add(job.row.id)
                    latest.append(job)
                    if len(latest) == ROWS_AT_ONCE:
                        break
            found += latest
        return found

    def _readable(self, search: Search) -> Iterator[StoredJob]:
        for page in pages(self._table, search):
            for row in page:
                try:
                    yield rows.read(row)
                except UnreadableMessage:
                    continue  # The relay reports it.

    def _send_unlocked(self, jobs: Sequence[StoredJob]) -> list[StoredJob]:
        """Send what can go now. Returns the rows that wait for another sender's lock."""
        if not jobs:
            return []
        ids = {job.row.id for job in jobs}
        with self._table.lock(ids) as locked_rows:
            payloads = {row.id: row.payload for row in locked_rows}
            not_locked = ids - payloads.keys()
            locked_by_others = self._table.existing(not_locked) if not_locked else set()
            ready: list[StoredJob] = []
            waiting: list[StoredJob] = []
            busy_keys: set[OrderKey] = set()
            for job in jobs:
                is_still_there = payloads.get(job.row.id) == job.row.payload
                is_behind = is_still_there and not busy_keys.isdisjoint(job.order_keys)
                if job.row.id in locked_by_others or is_behind:
                    waiting.append(job)
                    busy_keys |= job.order_keys
                elif is_still_there:
                    ready.append(job)
            if ready:
                done = self._table.run_blocking(partial(self._send_locked, ready))
                self.done |= done
                if done:
                    self._table.delete(done)
        return waiting

    def _send_locked(self, jobs: Sequence[StoredJob]) -> set[int]:
        """Send locked rows to their queues. Returns the ids of those to delete."""
        sending: list[StoredJob] = []
        prepared_jobs: list[PreparedJob] = []
        for job in jobs:
            if self._is_blocked(job):
                continue
            try:
                prepared_jobs.append(self._prepared_job(job))
                sending.append(job)
            except SqsJobsError as error:
                self._fail(job, error)
        errors = send_in_bulk(prepared_jobs)
        sent = [job for index, job in enumerate(sending) if index not in errors]
        done = {job.row.id for job in sent}
        newest_sent = {key: job.row.id for job in sent for key in job.order_keys}
        for index in sorted(errors):
            job = sending[index]
            debounce_keys = [key for key in job.order_keys if key.kind == "debounce"]
            if any(job.row.id < newest_sent.get(key, 0) for key in debounce_keys):
                # A later job has replaced it. If it were sent afterwards, it would win instead.
                done.add(job.row.id)
            elif not self._is_blocked(job):
                self._fail(job, errors[index])
                self._count_failure(job, errors[index])
        return done

    def _prepared_job(self, job: StoredJob) -> PreparedJob:
        if job.row.id in self._own_jobs:
            return self._own_jobs[job.row.id]
        connection = self.connection_for(job)
        assert connection is not None
        return rows.to_prepared_job(job, connection)

    def _is_blocked(self, job: StoredJob) -> bool:
        """Say whether an earlier failure holds this row back. If so, it shares that error."""
        causes = [self._blocked_keys.get(key) for key in job.order_keys]
        causes.append(self._blocked_queues.get(job.row.queue))
        for cause in causes:
            if cause is not None:
                self._fail(job, cause)
                return True
        return False

    def _fail(self, job: StoredJob, error: Exception) -> None:
        self.errors[job.row.id] = error
        for key in job.order_keys:
            self._blocked_keys.setdefault(key, error)

    def _count_failure(self, job: StoredJob, error: Exception) -> None:
        """Give up on a queue that keeps failing, to avoid waiting for a timeout on each page."""
        if any(key.kind != "fifo" for key in job.order_keys):
            return  # The store may be what failed.
        self._failures_by_queue[job.row.queue] += 1
        if self._failures_by_queue[job.row.queue] >= ROWS_AT_ONCE:
            self._blocked_queues[job.row.queue] = error


def pages(table: Table, search: Search) -> Iterator[list[Row]]:
    """Read every row that matches, oldest first, a page at a time."""
    while True:
        page = table.read(search)
        if page:
            yield page
        if len(page) < ROWS_AT_ONCE:
            return
        search = replace(search, after_id=page[-1].id)


def send_in_bulk(prepared_jobs: Sequence[PreparedJob]) -> dict[int, Exception]:
    """Send the jobs, and return the error of each that was not sent, by its index."""
    with BulkSender() as sender:
        results = sender.send_all(prepared_jobs)
    return {index: each for index, each in enumerate(results) if isinstance(each, Exception)}


def _search_for(newest_ids: Mapping[OrderKey, int]) -> Search:
    """Build a search that finds every older row with one of these keys, and perhaps a few more."""
    texts = []
    queues = []
    for key in newest_ids:
        if key.kind == "fifo" and key.value == key.queue:
            queues.append(key.queue)  # A job with no group is in the one named after its queue.
        else:
            field = "group" if key.kind == "fifo" else "key"
            texts.append(f'"{field}":{to_json(key.value, ensure_ascii=True).decode()}')
    return Search(before_id=max(newest_ids.values()), texts=texts, queues=queues)


def _without_gaps(older: Sequence[StoredJob], postponed: Sequence[StoredJob]) -> list[StoredJob]:
    """From a search that was cut short, keep the rows that are known to have none before them.

    A row may be behind a postponed one. If it has two order keys, it may also be behind a row
    that the search did not reach.
    """
    postponed_ids = {job.row.id for job in postponed}
    kept = []
    unsure_keys: set[OrderKey] = set()
    for job in sorted([*older, *postponed], key=lambda job: job.row.id):
        if job.row.id in postponed_ids or len(job.order_keys) > 1 or job.order_keys & unsure_keys:
            unsure_keys |= job.order_keys
        else:
            kept.append(job)
    return kept
