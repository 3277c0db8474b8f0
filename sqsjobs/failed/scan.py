"""Reading a dead-letter queue: receive everything, hold it, and show it again at the end.

A scan changes nothing that it is not told to. If it is killed, its leases run out.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Self

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import BATCH, Connection, Message
from sqsjobs.connections.batch_calls import PARALLEL_CALLS, in_batches
from sqsjobs.connections.sender import MessageSender, OutgoingMessage
from sqsjobs.errors import (
    ConfigurationError,
    QueueNotFound,
    ServiceError,
    SqsJobsError,
    Unavailable,
    UnreadableMessage,
)
from sqsjobs.failed import record
from sqsjobs.failed.record import FailedJob
from sqsjobs.operations import known_queues

PATIENCE = 5  # seconds to wait for messages that someone else is holding
WINDOW = 500

Progress = Callable[[str, int, int], None]
"""Given what is being done, how many are done, and how many there are."""


def app_queues(connection: Connection) -> list[str]:
    """The app's queues that can have failed jobs. One that is not set up does not hide the rest."""
    usable = []
    problems = []
    for queue in known_queues.find(connection):
        try:
            connection.dead_letters(queue)
        except (QueueNotFound, ConfigurationError) as error:
            problems.append(error)
        else:
            usable.append(queue)
    if not usable:  # The region or the prefix is probably wrong.
        raise problems[0]
    for problem in problems:
        log.warning("%s", problem)
    return usable


def sources_by_dead_letters(connection: Connection, queues: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for queue in queues:
        found.setdefault(connection.dead_letters(queue), []).append(queue)
    return found


def empty_among(connection: Connection, dead_letters: Collection[str]) -> set[str]:
    """SQS's counts lag, so it takes a second's poll to be sure. These polls go side by side."""

    def count(queue: str) -> int:
        return connection.describe(queue).undelayed

    def is_empty(queue: str) -> bool:
        poll = partial(connection.receive, queue, limit=1, wait=int(connection.shared), lease=0)
        with suppress(Unavailable):  # its scan has more patience
            return not (count(queue) or poll() or count(queue))
        return False

    with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
        return set(compress(dead_letters, pool.map(is_empty, dead_letters)))


class Scan:
    def __init__(
        self, connection: Connection, queue: str, sources: list[str], progress: Progress | None
    ) -> None:
        self.connection, self.queue, self.sources = connection, queue, sources
        self.progress = progress or (lambda *_: None)
        self.pool = ThreadPoolExecutor(PARALLEL_CALLS, "sqsjobs-scan")
        self.info = connection.describe(queue)
        self.complete = False
        self._expected = self.info.undelayed
        self._lease = 30 + self._expected // 250  # so that one is rarely renewed
        self._renewed_at, self._began = time.monotonic(), clock.now()
        self._handles: dict[str, str] = {}
        self._jobs: dict[str, FailedJob] = {}  # by key
        self._lock, self._over = threading.Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._over = True
        self.pool.shutdown(cancel_futures=True)  # open polls may still bring something
        self._hide_all(0)

    def gather(self, cancelled: Callable[[], bool] = lambda: False) -> list[FailedJob]:
        """Every failure once, with all its copies, oldest failure first."""
        give_up_at, first = time.monotonic() + PATIENCE, True
        while not (self.complete or cancelled()) and time.monotonic() < give_up_at:
            before = len(self._handles)
            receivers = min(max(self._expected - before, 0) // (2 * BATCH) + 1, PARALLEL_CALLS)
            list(self.pool.map(self._receive_until_empty, [cancelled] * receivers))
            now = self.connection.describe(self.queue)
            if first:  # SQS's counts lag, so the one from the start may have been too low
                self._expected, first = max(self._expected, now.undelayed), False
            self.complete = len(self._handles) >= min(self._expected, now.undelayed)
            if len(self._handles) > before:
                give_up_at = time.monotonic() + PATIENCE
        return sorted(self._jobs.values(), key=lambda job: job.failure.at)

    def delete(self, jobs: Sequence[FailedJob]) -> dict[FailedJob, ServiceError]:
        """Delete every copy of each. Returns those that could not be."""
        copies = [(job, copy.id) for job in jobs for copy in job.copies]
        handles = [self._handles[id] for _, id in copies]
        refused = in_batches(self.connection.delete, self.queue, handles)
        for index, (_, id) in enumerate(copies):
            if index not in refused:
                del self._handles[id]
        return {copies[index][0]: error for index, error in refused.items()}

    def move(
        self,
        jobs: Sequence[FailedJob],
        to: Callable[[FailedJob], OutgoingMessage],
        rate: float | None = None,
    ) -> dict[FailedJob, Exception]:
        """Send each job's letter, and then delete its copies. Returns those that stayed."""
        errors: dict[FailedJob, Exception] = {}
        sender, began = MessageSender(self.pool), time.monotonic()
        step = min(max(int(rate / 5), 1), WINDOW) if rate else WINDOW
        for start in range(0, len(jobs), step):
            while rate and (early := began + start / rate - time.monotonic()) > 0:
                time.sleep(min(early, 1))
                self.keep_holding()
            letters = {}
            for job in jobs[start : start + step]:
                try:
                    letters[job] = to(job)
                except (SqsJobsError, UnreadableMessage) as error:
                    errors[job] = error
            refused = sender.send(list(letters.values()))
            errors |= {job: refused[index] for index, job in enumerate(letters) if index in refused}
            errors |= self.delete([job for job in letters if job not in errors])
            self.progress("Sending", min(start + step, len(jobs)), len(jobs))
            self.keep_holding()
        return errors

    def keep_holding(self) -> None:
        with self._lock:
            if time.monotonic() - self._renewed_at > self._lease * 2 / 3:
                self._renewed_at = time.monotonic()
                self._hide_all(self._lease)

    def _receive_until_empty(self, cancelled: Callable[[], bool]) -> None:
        wait, failures = int(self.connection.shared), 0
        while not (self._over or cancelled()):
            try:
                found = self.connection.receive(
                    self.queue, limit=BATCH, wait=wait, lease=self._lease
                )
            except Unavailable:
                if (failures := failures + 1) > 3:
                    raise
                continue
            with self._lock:
                fresh = [message for message in found if self._note(message)]
                self.progress("Reading", len(self._handles), self._expected)
            self.keep_holding()
            # Jobs may go on failing for ever; what was there at the start is enough.
            caught_up = len(self._handles) >= self._expected
            if not found or (caught_up and all(each.sent_at > self._began for each in fresh)):
                return

    def _note(self, message: Message) -> bool:
        is_new = message.id not in self._handles
        self._handles[message.id] = message.handle
        job = is_new and record.read(message, self.sources, self.connection, self.info.retention)
        if job:
            first = self._jobs.setdefault(job.key, job)
            if first is not job:
                first.copies += job.copies
                first.expires_at = max(first.expires_at, job.expires_at)
                if job.envelope.failure:  # The sweep has already renewed this copy.
                    first.envelope = job.envelope
        return is_new

    def _hide_all(self, seconds: int) -> None:
        entries = [(handle, seconds) for handle in self._handles.values()]
        in_batches(self.connection.hide, self.queue, entries)
