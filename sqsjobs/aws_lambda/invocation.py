"""One SQS event: which jobs start, in what order, and what becomes of their messages."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from sqsjobs import connections, settings
from sqsjobs._util.logs import log
from sqsjobs.aws_lambda import executors
from sqsjobs.connections.base import Message, Refusals, is_fifo
from sqsjobs.connections.batch_calls import PARALLEL_CALLS, in_batches
from sqsjobs.core.definition import registry
from sqsjobs.core.execute.process import must_run_alone
from sqsjobs.core.execute.settle import Disposition, hand_back_as_copy, needs_copy
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import SqsJobsError, UnreadableMessage
from sqsjobs.runner.task import Report, Task

_longest: dict[type | None, float] = {}  # by job class: its longest run here, fading with time


class UnfinishedJobs(SqsJobsError):
    """Raised so that Lambda keeps the messages that are still on the queue."""


class Record(Task):
    def __init__(self, message: Message) -> None:
        super().__init__(message)
        self.alone = must_run_alone(message)
        self.disposition: Disposition | None = None
        try:
            self.cls = registry.find(Envelope.parse(message.body).job)
        except UnreadableMessage:
            self.cls = None
        self.is_async = self.cls is not None and iscoroutinefunction(self.cls.handle)


class Invocation:
    def __init__(self, messages: list[Message], seconds_left: float) -> None:
        reserve = min(max(seconds_left / 10, 2), 10, seconds_left / 2)
        self.stop_at = time.monotonic() + seconds_left - reserve
        self.cleanup, self.give_up_at = reserve / 5, self.stop_at + reserve * 0.7
        self._records = [Record(message) for message in messages]
        self._pending = dict.fromkeys(self._records)
        self.first: Task | None = next(iter(self._records), None)
        self._longest_here = 0.0

    def run(self) -> list[Message]:
        """Returns the messages that Lambda must not delete."""
        while wave := self._next_wave():
            for record in wave:
                del self._pending[record]
            entries: executors.Wave = [(record, self._start_by(record)) for record in wave]
            executors.run(entries, wave[0].is_async, self)
        try:
            return self._acknowledge()
        finally:
            executors.flush_telemetry(min(self.give_up_at, time.monotonic() + 5))

    def finished(
        self, task: Any, disposition: Disposition, seconds: float, report: Report | None
    ) -> None:
        task.disposition = disposition
        self._learn(task, seconds)

    def returned(self, task: Any) -> None:
        if task.verdict:
            self._learn(task, task.verdict.seconds)
        if not task.interrupted:
            self._pending[task] = None

    def _learn(self, record: Record, seconds: float) -> None:
        _longest[record.cls] = max(seconds, _longest.get(record.cls, 0) * 0.9)
        self._longest_here = max(self._longest_here, seconds)

    def _next_wave(self) -> list[Record]:
        """Jobs to hand over together: `async def` ones to run at once, others in turn."""
        ready = list(self._ready())
        for record in ready:
            if record.verdict or record.alone:
                return [record]
        if not ready or ready[0].is_async:
            return [record for record in ready if record.is_async]
        wave = []
        for record in ready:
            if not record.is_async:
                wave.append(record)
                if record.cls not in _longest:  # see how long it takes before promising more
                    break
        return wave

    def _ready(self) -> Iterator[Record]:
        now, blocked = time.monotonic(), set()
        for record in self._records:
            has_turn = record in self._pending and record.line not in blocked
            if has_turn and now < (self._start_by(record) or self.give_up_at):
                yield record
            if record.line and not _is_over(record):
                blocked.add(record.line)

    def _start_by(self, record: Record) -> float | None:
        if record.verdict or (record is self.first and not record.began):
            return None
        return self.stop_at - 1.2 * _longest.get(record.cls, self._longest_here)

    def _acknowledge(self) -> list[Message]:
        partial_batch = settings.current().partial_batch
        unrun = [record for record in self._records if not record.disposition]
        if unrun:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
                list(pool.map(lambda record: _hand_back(record, partial_batch), unrun))
        kept = {record: record.disposition for record in self._records if not _is_over(record)}
        if not kept:
            return []
        connection = connections.get()
        hidden = {r.message: (r.message.handle, d.hide_for) for r, d in kept.items() if d}
        _by_queue(connection.hide, hidden.items())
        troubles = [each.trouble for each in kept.values() if each and each.trouble]
        if partial_batch and not troubles:
            return [record.message for record in kept]
        over = [record.message for record in self._records if _is_over(record)]
        _by_queue(connection.delete, ((message, message.handle) for message in over))
        raise UnfinishedJobs(
            f"{len(kept)} of {len(self._records)} message(s) stay on the queue. "
            + (troubles[0] if troubles else "SQSJOBS_PARTIAL_BATCH would spare this error.")
        )


def _is_over(record: Record) -> bool:
    return record.disposition is not None and record.disposition.hide_for is None


def _hand_back(record: Record, partial_batch: bool) -> None:
    message, connection = record.message, connections.get()
    record.disposition = Disposition(0)
    # One that may be to blame keeps its receive count, so that redrive ends a loop of crashes.
    if is_fifo(message.queue) or record.verdict or (record.alone and record.began):
        return
    with suppress(SqsJobsError):
        limits = connection.limits(message.queue)
        if not partial_batch or needs_copy(message, limits, record.checkpoint):
            record.disposition = hand_back_as_copy(message, connection, record.checkpoint)


def _by_queue(
    call: Callable[[str, Sequence[Any]], Refusals], entries: Iterable[tuple[Message, Any]]
) -> None:
    by_queue = defaultdict(list)
    for message, entry in entries:
        by_queue[message.queue].append(entry)
    for queue, all_entries in by_queue.items():
        for error in in_batches(call, queue, all_entries).values():
            log.warning("%s", error)
