"""Reading a dead-letter queue: receive every message, hold them all, and release them at the end.

SQS may answer a poll with nothing although messages are waiting. So a scan reads in rounds of
several parallel receivers, and stops only after a round of short polls and then a round of long
polls have both brought nothing. `coverage.py` then decides whether any message was out of reach.

A scan changes nothing unless it is told to, and deletes a message only after its replacement has
been sent. If it is killed, its leases run out and the messages become visible again.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress, islice
from typing import Self

from sqsjobs._util import clock
from sqsjobs._util.backoff import backoff_pauses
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
from sqsjobs.failed import coverage, record
from sqsjobs.failed.coverage import Coverage, ScanRecord
from sqsjobs.failed.record import FailedJob
from sqsjobs.operations import known_queues

HELD_ELSEWHERE_TIMEOUT_S = 6  # How long to wait for another reader to release its messages.
LEAST_RECEIVERS = 4  # A round misses a waiting message only if all of them get a false empty.
RECEIVE_RETRIES = 3
JOBS_PER_MOVE = 500  # The most jobs that are sent before their originals are deleted.

Progress = Callable[[str, int, int], None]
"""Called with the name of the stage, the number of messages done, and the number expected."""


def app_queues(connection: Connection) -> list[str]:
    """Return the app's queues that have a dead-letter queue, and log a warning for each other.

    Raises:
        QueueNotFound: None of the queues exists, so the region or the prefix is probably wrong.
        ConfigurationError: None of them has a dead-letter queue.
    """
    usable = []
    problems = []
    for queue in known_queues.find(connection):
        try:
            connection.dead_letters(queue)
        except (QueueNotFound, ConfigurationError) as error:
            problems.append(error)
        else:
            usable.append(queue)
    if not usable:
        raise problems[0]
    for problem in problems:
        log.warning("%s", problem)
    return usable


def sources_by_dead_letters(connection: Connection, queues: Iterable[str]) -> dict[str, list[str]]:
    """Group queues by their dead-letter queue, which several may share."""
    sources: dict[str, list[str]] = {}
    for queue in queues:
        sources.setdefault(connection.dead_letters(queue), []).append(queue)
    return sources


def empty_among(connection: Connection, dead_letter_queues: Collection[str]) -> set[str]:
    """Return the queues that need no scan. Each check takes a second, so they run in parallel."""

    def is_empty(queue: str) -> bool:
        waits = [0] * LEAST_RECEIVERS + [_long_poll_seconds(connection)]
        try:
            if connection.describe(queue).undelayed or ScanRecord(queue).others_exist():
                return False
            if any(connection.receive(queue, limit=1, wait=wait, lease=0) for wait in waits):
                return False
            return not connection.describe(queue).undelayed
        except Unavailable:
            return False  # The scan will try again, and report the error if it lasts.

    with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
        return set(compress(dead_letter_queues, pool.map(is_empty, dead_letter_queues)))


class Scan:
    """One reading of a dead-letter queue. Use it in a `with` block, which releases the messages.

    Args:
        connection: The connection that has the queue.
        queue: The dead-letter queue.
        sources: The app's queues whose failed jobs go there.
        progress: Called as the scan goes on.

    Attributes:
        info: The queue's settings, and its counts from before the scan.
        coverage: How much of the queue `read_all` saw.
    """

    def __init__(
        self, connection: Connection, queue: str, sources: list[str], progress: Progress | None
    ) -> None:
        self.connection = connection
        self.queue = queue
        self.info = connection.describe(queue)
        self.coverage = Coverage.UNCONFIRMED
        self._sources = sources
        self._progress = progress or (lambda stage, done, expected: None)
        self._began_at = clock.now()
        # A deep queue takes longer to read, and renewing its leases takes many calls.
        self._lease = 30 + self.info.undelayed // 250
        self._renewed_at = time.monotonic()
        self._held: dict[str, Message] = {}  # By message id, and without their bodies.
        self._jobs: dict[str, FailedJob] = {}  # By key.
        self._record = ScanRecord(queue)
        self._has_record = False
        self._is_closed = False
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(PARALLEL_CALLS, "sqsjobs-scan")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closed = True
        # Polls that are still open may bring more messages, so wait for them before releasing.
        self._pool.shutdown(cancel_futures=True)
        self._hide_all(0)
        if self._has_record:
            self._record.remove()

    def read_all(self, should_stop: Callable[[], bool] = lambda: False) -> list[FailedJob]:
        """Receive every message. Return each failure once, with its copies, oldest first."""
        give_up_at = time.monotonic() + HELD_ELSEWHERE_TIMEOUT_S
        while not should_stop():
            # This is asked before the polls too. Another scan that ends during them releases
            # messages which they may be too late for.
            was_shared = self._record.others_exist()
            if self._read_until_quiet(should_stop):
                give_up_at = time.monotonic() + HELD_ELSEWHERE_TIMEOUT_S
            if should_stop():
                break
            if was_shared or self._record.others_exist():
                self.coverage = Coverage.HELD_ELSEWHERE
            else:
                counts = self.connection.describe(self.queue)
                held = self._held.values()
                self.coverage = coverage.from_counts(held, self._began_at, self.info, counts)
            if self.coverage is not Coverage.HELD_ELSEWHERE or time.monotonic() > give_up_at:
                break
        return sorted(self._jobs.values(), key=lambda job: job.failure.at)

    def delete(self, jobs: Sequence[FailedJob]) -> dict[FailedJob, ServiceError]:
        """Delete every copy of each job. Return the error of each job that was not deleted."""
        job_by_message_id = {copy.id: job for job in jobs for copy in job.copies}
        handles = [self._held[message_id].handle for message_id in job_by_message_id]
        refused = in_batches(self.connection.delete, self.queue, handles)
        errors = {}
        for index, (message_id, job) in enumerate(job_by_message_id.items()):
            if index in refused:
                errors[job] = refused[index]
            else:
                del self._held[message_id]
        return errors

    def move(
        self,
        jobs: Sequence[FailedJob],
        replacement: Callable[[FailedJob], OutgoingMessage],
        rate: float | None = None,
    ) -> dict[FailedJob, Exception]:
        """Send a replacement for each job, and then delete its copies.

        Args:
            jobs: Jobs that `read_all` returned.
            replacement: Builds the message to send for a job.
            rate: The most jobs to send in a second.

        Returns:
            The error of each job that is still on the dead-letter queue.
        """
        errors: dict[FailedJob, Exception] = {}
        sender = MessageSender(self._pool)
        began = time.monotonic()
        # With a rate, jobs go out five times a second, so that they do not arrive in bursts.
        step = min(max(int(rate / 5), 1), JOBS_PER_MOVE) if rate else JOBS_PER_MOVE
        for start in range(0, len(jobs), step):
            if rate:
                self._hold_until(began + start / rate)
            errors |= self._send_then_delete(jobs[start : start + step], replacement, sender)
            self._progress("Sending", min(start + step, len(jobs)), len(jobs))
            self._renew_leases_if_due()
        return errors

    def _send_then_delete(
        self,
        jobs: Sequence[FailedJob],
        replacement: Callable[[FailedJob], OutgoingMessage],
        sender: MessageSender,
    ) -> dict[FailedJob, Exception]:
        errors: dict[FailedJob, Exception] = {}
        messages = {}
        for job in jobs:
            try:
                messages[job] = replacement(job)
            except (SqsJobsError, UnreadableMessage) as error:
                errors[job] = error
        refused = sender.send(list(messages.values()))
        errors |= {job: refused[index] for index, job in enumerate(messages) if index in refused}
        errors |= self.delete([job for job in messages if job not in errors])
        return errors

    def _read_until_quiet(self, should_stop: Callable[[], bool]) -> bool:
        """Read until short polls and then long polls bring nothing. Return whether any did."""
        long_poll = _long_poll_seconds(self.connection)
        found_any = False
        while self._read_round(0, should_stop) or self._read_round(long_poll, should_stop):
            found_any = True
        return found_any

    def _read_round(self, wait: int, should_stop: Callable[[], bool]) -> bool:
        """Have several receivers each read until a poll brings nothing. Return whether any did."""

        def read(receiver_number: int) -> bool:
            found_any = False
            while not (self._is_closed or should_stop()) and self._read_batch(wait):
                found_any = True
            return found_any

        unread = self.info.undelayed - len(self._held)
        receivers = min(max(unread // (2 * BATCH), LEAST_RECEIVERS), PARALLEL_CALLS)
        results = list(self._pool.map(read, range(receivers)))
        return any(results)

    def _read_batch(self, wait: int) -> bool:
        """Poll once, and hold what comes. Return whether that gives a reason to poll again."""
        messages = self._receive(wait)
        with self._lock:
            if messages and not self._has_record:
                self._has_record = True
                self._record.write(self._lease)
            unseen = [message for message in messages if message.id not in self._held]
            self._held |= {message.id: message._replace(body="") for message in messages}
            for message in unseen:
                self._add_job(message)
            self._progress("Reading", len(self._held), max(self.info.undelayed, len(self._held)))
        self._renew_leases_if_due()
        if len(self._held) < self.info.undelayed:
            return bool(messages)
        # Jobs may go on failing without end, so only those from before the scan keep it going.
        return any(message.sent_at <= self._began_at for message in unseen)

    def _receive(self, wait: int) -> list[Message]:
        def poll() -> list[Message]:
            return self.connection.receive(self.queue, limit=BATCH, wait=wait, lease=self._lease)

        for pause in islice(backoff_pauses(first=0.05, longest=1), RECEIVE_RETRIES):
            try:
                return poll()
            except Unavailable:
                time.sleep(pause)
        return poll()

    def _add_job(self, message: Message) -> None:
        job = record.read(message, self._sources, self.connection, self.info.retention)
        if job is None:
            return
        known = self._jobs.setdefault(job.key, job)
        if known is not job:
            known.copies += job.copies
            known.expires_at = max(known.expires_at, job.expires_at)
            if job.envelope.failure:  # The sweep has already renewed this copy.
                known.envelope = job.envelope

    def _hold_until(self, moment: float) -> None:
        while time.monotonic() < moment:
            time.sleep(min(max(moment - time.monotonic(), 0), 1))
            self._renew_leases_if_due()

    def _renew_leases_if_due(self) -> None:
        with self._lock:
            if time.monotonic() - self._renewed_at > self._lease * 2 / 3:
                self._renewed_at = time.monotonic()
                self._hide_all(self._lease)
                if self._has_record:
                    self._record.write(self._lease)

    def _hide_all(self, seconds: int) -> None:
        entries = [(message.handle, seconds) for message in self._held.values()]
        in_batches(self.connection.hide, self.queue, entries)


def _long_poll_seconds(connection: Connection) -> int:
    """A queue in this process's memory gives no false empties, so there is nothing to wait for."""
    return 1 if connection.shared else 0
