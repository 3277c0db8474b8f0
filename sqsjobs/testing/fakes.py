"""The test fake, which records dispatched jobs and runs them when the test says so.

Jobs are encoded, decoded and run by the same code as on a worker. The differences are that they run
on the test's own thread, with no timeout, and by a clock that the test can move forward.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast, overload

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

MAX_DELIVERIES = 1_000_000  # `drain` gives up after this many, in case jobs dispatch without end.
_MAX_JOBS_SHOWN = 20

_Send = Callable[[str, Sequence[SendEntry]], Refusals]


@dataclass(frozen=True)
class Dispatch:
    """One job that was dispatched.

    Attributes:
        id: The job's id.
        job: The job, as a worker would decode it.
        queue: The name of its queue, without the prefix.
        delay: The seconds from the dispatch until it is due.
        group: Its FIFO group or tenant, if it has one.
    """

    id: str
    job: Job
    queue: str
    delay: float
    group: str | None


class _SentJob(NamedTuple):
    """A job as it was first sent."""

    queue: str
    envelope: Envelope


class FakeJobs:
    """The jobs that a test has dispatched, with ways to check them and to run them.

    Get one from the `jobs` or `aws_jobs` fixture, or from `fake()` or `mocked_aws()`.

    Args:
        connection: The connection that holds the jobs.

    Attributes:
        failures: The `JobFailed` event of each job that has failed permanently so far.

    Example:
        def test_checkout_sends_an_invoice(jobs):
            checkout(order_id=42)
            jobs.assert_dispatched(SendInvoice(order_id=42))
            jobs.drain()
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.failures: list[events.JobFailed] = []
        self._queues: list[str] = []
        self._sent_by_id: dict[str, _SentJob] = {}

    @property
    def dispatches(self) -> list[Dispatch]:
        """Every dispatch so far, in order, with its queue and delay. A retry is not a dispatch."""
        found = []
        for queue, envelope in list(self._sent_by_id.values()):
            job_class = registry.find(envelope.job)
            if job_class:
                job = self._decode(job_class, envelope)
                delay = _delay(envelope)
                found.append(Dispatch(envelope.id, job, short_name(queue), delay, envelope.group))
        return found

    @overload
    def dispatched(self, cls: type[J], *, queue: str | None = None) -> list[J]: ...
    @overload
    def dispatched(self, *, queue: str | None = None) -> list[Job]: ...
    def dispatched(self, cls: type[Job] = Job, *, queue: str | None = None) -> Sequence[Job]:
        """Return the jobs that were dispatched, in order, as a worker would decode them.

        Args:
            cls: Return only jobs of this class and its subclasses.
            queue: Return only jobs that were sent to the queue of this name.

        Raises:
            TypeError: `cls` is not a job class.

        Example:
            assert jobs.dispatched(SendInvoice) == [SendInvoice(order_id=42)]
        """
        if _class_of(cls) is not cls:
            raise TypeError(
                "dispatched() takes a job's class. For one job, use assert_dispatched()."
            )
        on_queue = [each for each in self.dispatches if queue is None or each.queue == queue]
        return [each.job for each in on_queue if isinstance(each.job, cls)]

    def assert_dispatched(
        self, job: Job | type[Job], *, times: int | None = None, queue: str | None = None
    ) -> None:
        """Check that a job was dispatched.

        Args:
            job: A job, which matches jobs with equal fields, or a class, which matches by type.
            times: Exactly how often. By default, once or more will do.
            queue: Count only jobs that were sent to the queue of this name.

        Raises:
            AssertionError: It was not. The message lists what was dispatched.
            TypeError: `job` is neither a job nor a job class.

        Example:
            jobs.assert_dispatched(SendInvoice(order_id=42), times=1, queue="mail")
        """
        __tracebackhide__ = True
        cls = _class_of(job)
        count = sum(_matches(each, job) for each in self.dispatched(cls, queue=queue))
        is_as_expected = count > 0 if times is None else count == times
        if is_as_expected:
            return
        wanted = cls.__name__ if job is cls else repr(job)
        where = f" on {queue}" if queue else ""
        how_often = "at least once" if times is None else f"{times} time(s)"
        raise AssertionError(f"Expected {wanted}{where} {how_often}, found {count}.\n{self!r}")

    def assert_not_dispatched(
        self, job: Job | type[Job] = Job, *, queue: str | None = None
    ) -> None:
        """Check that a job was not dispatched.

        Args:
            job: A job or a job class, as for `assert_dispatched`. The default matches every job.
            queue: Look only at jobs that were sent to the queue of this name.

        Raises:
            AssertionError: It was. The message lists what was dispatched.
            TypeError: `job` is neither a job nor a job class.

        Example:
            jobs.assert_not_dispatched(SendInvoice)
        """
        __tracebackhide__ = True
        self.assert_dispatched(job, times=0, queue=queue)

    def advance(self, by: Duration) -> None:
        """Move forward the clock that delays, backoff, locks and limits go by.

        This runs no jobs, and does not change `time.time()`.

        Args:
            by: A number of seconds, or a `timedelta`.

        Raises:
            ValueError: `by` is negative, or is not a duration.

        Example:
            SendInvoice(order_id=42).dispatch(delay=60)
            jobs.advance(60)
            jobs.drain()
        """
        clock.offset += durations.seconds(by, "The time to advance")

    def drain(self, queue: str | None = None, *, raise_failures: bool = True) -> None:
        """Run jobs one at a time until none is due, including those that they dispatch.

        A job that raises and has tries left does not stop this. It runs again once `advance` has
        moved the clock past its backoff.

        Args:
            queue: Run only the jobs on this queue.
            raise_failures: Whether to stop and raise the error of a job that fails permanently.
                Either way, the failure is added to `failures`.

        Raises:
            AssertionError: Jobs were still due after a million deliveries.

        Example:
            jobs.drain(raise_failures=False)
            assert isinstance(jobs.failures[0].error, CardDeclined)
        """
        __tracebackhide__ = True
        earlier_failures = len(self.failures)
        if queue is not None:
            queue = queue_reference(queue)
        for _ in range(MAX_DELIVERIES):
            message = self._receive_one([queue] if queue else self._queues)
            if not message:
                return
            deliver(message, self.connection)
            if raise_failures and len(self.failures) > earlier_failures:
                raise self.failures[earlier_failures].error
        raise AssertionError(f"Jobs kept coming after {MAX_DELIVERIES:,} deliveries.")

    def duplicate(self, job: Job | type[Job] = Job) -> None:
        """Queue a second copy of dispatched jobs, since SQS sometimes delivers a message twice.

        Args:
            job: A job or a job class, as for `assert_dispatched`. The default matches every job.

        Raises:
            AssertionError: No such job was dispatched.

        Example:
            ChargeCard(order_id=42).dispatch()
            jobs.duplicate(ChargeCard)
            jobs.drain()
            assert len(bank.charges) == 1
        """
        __tracebackhide__ = True
        self.assert_dispatched(job)
        for dispatch in self.dispatches:
            if _matches(dispatch.job, job):
                sent = self._sent_by_id[dispatch.id]
                send.send_envelope(self.connection, sent.queue, sent.envelope)

    def __repr__(self) -> str:
        dispatches = self.dispatches
        if not dispatches:
            return "Dispatched: nothing"
        lines = ["Dispatched:"]
        for dispatch in dispatches[:_MAX_JOBS_SHOWN]:
            delay = f" in {durations.show(dispatch.delay)}" if dispatch.delay else ""
            lines.append(f"  {dispatch.job!r} on {dispatch.queue}{delay}")
        if len(dispatches) > _MAX_JOBS_SHOWN:
            lines.append(f"  and {len(dispatches) - _MAX_JOBS_SHOWN} more")
        return "\n".join(lines)

    def _receive_one(self, queues: Iterable[str]) -> Message | None:
        for queue in queues:
            messages = self.connection.receive(queue, limit=1, wait=0, lease=3600)
            if messages:
                return messages[0]
        return None

    def _decode(self, cls: type[JobBase], envelope: Envelope) -> Job:
        return cast(Job, codec.decode(cls, packing.unpack(envelope, self.connection)))

    def _wrap_send(self, real_send: _Send) -> _Send:
        """Return a `send` method that also records the jobs that the queue accepts."""

        def send_and_record(queue: str, entries: Sequence[SendEntry]) -> Refusals:
            refused = real_send(queue, entries)
            for index, entry in enumerate(entries):
                if index not in refused:
                    self._record(queue, entry.body)
            return refused

        return send_and_record

    def _record(self, queue: str, body: str) -> None:
        try:
            envelope = Envelope.parse(body)
        except UnreadableMessage:
            return
        if envelope.failure:  # This is a failed job on its way to the dead-letter queue.
            return
        if queue not in self._queues:
            self._queues.append(queue)
        self._sent_by_id.setdefault(envelope.id, _SentJob(queue, envelope))


@contextmanager
def recording(connection: Connection) -> Iterator[FakeJobs]:
    """Send every job to this connection, from any thread, and record it, during a `with` block."""
    jobs = FakeJobs(connection)
    vars(connection)["send"] = jobs._wrap_send(connection.send)
    earlier_connection = connections.stand_in
    earlier_offset = clock.offset
    connections.stand_in = connection

    @events.on(events.JobFailed)
    def record_failure(event: events.JobFailed) -> None:
        jobs.failures.append(event)

    try:
        with dev_server.ignored():
            yield jobs
    finally:
        events.off(record_failure)
        connections.stand_in = earlier_connection
        clock.offset = earlier_offset


@contextmanager
def fake() -> Iterator[FakeJobs]:
    """Keep the queues and the store in memory during a `with` block.

    This applies to every thread, and to every connection except `sync`. No job runs until the test
    calls `drain`.

    Yields:
        The object with which to check and run the jobs that are dispatched.

    Example:
        with fake() as jobs:
            checkout(order_id=42)
            jobs.assert_dispatched(SendInvoice)
    """
    earlier_store = stores.stand_in
    stores.stand_in = MemoryStore()
    try:
        with recording(MemoryConnection()) as jobs:
            yield jobs
    finally:
        stores.stand_in = earlier_store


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
    """Return the class of a job, or the job class itself.

    Anything else is refused. It would match no job, so `assert_not_dispatched` would always pass.
    """
    cls = job if isinstance(job, type) else type(job)
    if not issubclass(cls, Job):
        raise TypeError(f"Expected a job or a job's class, but got {job!r}.")
    return cls


def _matches(job: Job, wanted: Job | type[Job]) -> bool:
    return isinstance(job, wanted) if isinstance(wanted, type) else job == wanted


def _delay(envelope: Envelope) -> float:
    return round(envelope.due_at - envelope.queued_at, 2) if envelope.due_at else 0
