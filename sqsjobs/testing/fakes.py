"""Jobs under test. They go through the real codec and core, on this thread and a movable clock."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar, cast, overload

from sqsjobs import connections, dev_server, events, stores
from sqsjobs._util import clock, durations
from sqsjobs._util.durations import Duration
from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.connections.base import Connection, Message, Refusals, SendEntry, short_name
from sqsjobs.connections.batch_calls import send_one
from sqsjobs.connections.memory import MemoryConnection
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.dispatch import send
from sqsjobs.core.execute.process import process
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.core.job import Job
from sqsjobs.core.message import codec, packing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import SqsJobsError, UnreadableMessage
from sqsjobs.stores.memory import MemoryStore

J = TypeVar("J", bound=Job)

MAX_DELIVERIES = 1_000_000


@dataclass(frozen=True)
class Dispatch:
    id: str
    job: Job
    queue: str
    delay: float
    group: str | None


class FakeJobs:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.failures: list[events.JobFailed] = []
        self._queues: dict[str, None] = {}
        self._sent: dict[str, tuple[str, Envelope]] = {}  # each job as it was first sent

    @property
    def dispatches(self) -> list[Dispatch]:
        """Every job that was dispatched, with where and when it was to run. Retries are not."""
        return [
            Dispatch(sent.id, self._build(cls, sent), short_name(queue), _delay(sent), sent.group)
            for queue, sent in self._sent.values()
            if (cls := registry.find(sent.job))
        ]

    @overload
    def dispatched(self, cls: type[J], *, queue: str | None = None) -> list[J]: ...
    @overload
    def dispatched(self, *, queue: str | None = None) -> list[Job]: ...
    def dispatched(self, cls: type[Job] = Job, *, queue: str | None = None) -> Sequence[Job]:
        """The jobs of this class, as the worker would see them."""
        if _class_of(cls) is not cls:
            raise TypeError(
                "dispatched() takes a job's class. For one job, use assert_dispatched()."
            )
        found = (one for one in self.dispatches if queue in (None, one.queue))
        return [one.job for one in found if isinstance(one.job, cls)]

    def assert_dispatched(
        self, job: Job | type[Job], *, times: int | None = None, queue: str | None = None
    ) -> None:
        """At least once, or exactly `times`. An instance must be equal; a class matches any."""
        __tracebackhide__ = True
        cls = _class_of(job)
        count = sum(job is cls or each == job for each in self.dispatched(cls, queue=queue))
        if count == times or (count and times is None):
            return
        wanted = cls.__name__ if job is cls else repr(job)
        where = f" on {queue}" if queue else ""
        how_often = "at least once" if times is None else f"{times} time(s)"
        raise AssertionError(f"Expected {wanted}{where} {how_often}, found {count}.\n{self!r}")

    def assert_not_dispatched(
        self, job: Job | type[Job] = Job, *, queue: str | None = None
    ) -> None:
        __tracebackhide__ = True
        self.assert_dispatched(job, times=0, queue=queue)

    def advance(self, by: Duration) -> None:
        """Move the clock that delays, backoff, locks and limits read."""
        clock.offset += durations.seconds(by, "The time to advance")

    def drain(self, queue: str | None = None, *, raise_failures: bool = True) -> None:
        """Run what is due, and what that dispatches. A job that fails for good raises its error."""
        __tracebackhide__ = True
        known, queue = len(self.failures), None if queue is None else queue_reference(queue)
        for _ in range(MAX_DELIVERIES):
            if not (message := self._next([queue] if queue else list(self._queues))):
                return
            deliver(message, self.connection)
            if raise_failures and len(self.failures) > known:
                raise self.failures[known].error
        raise AssertionError(f"Jobs kept coming after {MAX_DELIVERIES:,} deliveries.")

    def duplicate(self, job: Job | type[Job] = Job) -> None:
        """Send those dispatches a second time, as SQS sometimes does."""
        __tracebackhide__ = True
        self.assert_dispatched(job)
        for one in self.dispatches:
            if one.job == job or (isinstance(job, type) and isinstance(one.job, job)):
                queue, envelope = self._sent[one.id]
                send.send_envelope(self.connection, queue, envelope)

    def __repr__(self) -> str:
        lines = [
            f"\n  {one.job!r} on {one.queue}"
            + (f" in {durations.show(one.delay)}" if one.delay else "")
            for one in self.dispatches
        ]
        more = f"\n  and {len(lines) - 20} more" if len(lines) > 20 else ""
        return f"Dispatched:{''.join(lines[:20]) or ' nothing'}{more}"

    def _next(self, queues: Iterable[str]) -> Message | None:
        for queue in queues:
            for message in self.connection.receive(queue, limit=1, wait=0, lease=3600):
                return message
        return None

    def _build(self, cls: type[JobBase], envelope: Envelope) -> Job:
        return cast(Job, codec.decode(cls, packing.unpack(envelope, self.connection)))

    def _recording(
        self, send: Callable[[str, Sequence[SendEntry]], Refusals]
    ) -> Callable[[str, Sequence[SendEntry]], Refusals]:
        def record(queue: str, entries: Sequence[SendEntry]) -> Refusals:
            refused = send(queue, entries)
            for index, entry in enumerate(entries):
                with suppress(UnreadableMessage):
                    if index not in refused and not (sent := Envelope.parse(entry.body)).failure:
                        self._queues.setdefault(queue)
                        self._sent.setdefault(sent.id, (queue, sent))
            return refused

        return record


@contextmanager
def watching(connection: Connection) -> Iterator[FakeJobs]:
    """Put this connection in place of all others, for every thread."""
    jobs = FakeJobs(connection)
    vars(connection)["send"] = jobs._recording(connection.send)
    before = connections.stand_in, clock.offset
    connections.stand_in = connection
    note_failure = events.on(events.JobFailed)(lambda event: jobs.failures.append(event))
    try:
        with dev_server.ignored():
            yield jobs
    finally:
        events.off(note_failure)
        connections.stand_in, clock.offset = before


@contextmanager
def fake() -> Iterator[FakeJobs]:
    """Queues and a store in memory."""
    before, stores.stand_in = stores.stand_in, MemoryStore()
    try:
        with watching(MemoryConnection()) as jobs:
            yield jobs
    finally:
        stores.stand_in = before


def deliver(message: Message, connection: Connection) -> None:
    """Take a message through the core on this thread, and carry out its settlement at once.

    Raises:
        SqsJobsError: The job's outcome could not be stored.
    """
    settlement = process(message, connection, RuntimeHooks())
    if settlement.send:
        send_one(connection, settlement.send.queue, settlement.send.entry())
    if settlement.hide_for is None:
        connection.delete(message.queue, [message.handle])
    else:
        connection.hide(message.queue, [(message.handle, settlement.hide_for)])
    if settlement.error:
        raise SqsJobsError(settlement.error)


def _class_of(job: Job | type[Job]) -> type[Job]:
    """Anything else would match nothing, and so pass a test that it should fail."""
    cls = job if isinstance(job, type) else type(job)
    if not issubclass(cls, Job):
        raise TypeError(f"Expected a job or a job's class, but got {job!r}.")
    return cls


def _delay(envelope: Envelope) -> float:
    return round(envelope.due_at - envelope.queued_at, 2) if envelope.due_at else 0
