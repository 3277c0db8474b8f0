"""The send path: a job becomes a parcel, and the parcel a message."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack
from uuid import uuid4

from sqsjobs import connections, events, settings
from sqsjobs._util import clock, durations
from sqsjobs._util.durations import Duration
from sqsjobs._util.logs import log
from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.connections.base import Connection, SendEntry, is_fifo, short_name
from sqsjobs.connections.batch_calls import send_one
from sqsjobs.core import extensions
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.options import Options
from sqsjobs.core.message import codec, packing
from sqsjobs.core.message.envelope import VERSION, Envelope
from sqsjobs.errors import ConfigurationError, DefinitionError, SqsJobsError

if TYPE_CHECKING:
    from sqsjobs.core.job import Job

Status = Literal["queued", "deferred", "duplicate"]


class Receipt(NamedTuple):
    id: str
    status: Status


class Routing(TypedDict, total=False):
    """What a dispatch may say, over what the class says."""

    delay: Duration | datetime | None
    queue: str | None
    group: str | None
    connection: str | None
    after_commit: bool | None
    deduplication_id: str | None
    session: object  # The SQLAlchemy session whose commit the job waits for.


@dataclass(slots=True)
class PreparedJob:
    """A job that is checked, encoded and addressed, but not yet sent."""

    job: Job  # as the worker will see it, whatever happens to the caller's object
    options: Options
    envelope: Envelope
    connection: Connection
    queue: str
    after_commit: bool
    deduplication_id: str | None
    features: list[extensions.Extension]
    session: object = None  # The integration that recognises it sets this back to None.


def prepare(
    job: Job, /, *, id: str = "", uses: dict[str, Any] | None = None, **routing: Unpack[Routing]
) -> PreparedJob:
    if not hasattr(type(job), "handle"):
        given = f"the class {job.__name__}" if isinstance(job, type) else f"a {type(job).__name__}"
        raise TypeError(f"Expected jobs, as in [SendInvoice(order_id=1), ...], but got {given}.")
    if not registry.is_runnable(type(job)):
        raise DefinitionError(f"{type(job).__name__} has no handle() method. Give it one.")
    options, now = registry.options_of(type(job)), clock.now()
    queue, delay, group = _route(job, options, routing, now)
    connection = connections.for_dispatch(routing.get("connection") or options.connection)
    data, copy = codec.encode(job)
    envelope = Envelope(
        v=VERSION,
        id=id or str(uuid4()),
        job=options.job_name or "",
        group=group,
        queued_at=round(now, 3),
        data=data,
        uses=uses,
        due_at=now + delay if delay else 0,
    )
    envelope = packing.pack(envelope, connection, queue, options.encrypted)
    session = routing.get("session")
    if (after_commit := routing.get("after_commit")) is None:
        after_commit = options.after_commit or session is not None
    attached, token = extensions.active(options, uses), routing.get("deduplication_id")
    return PreparedJob(
        copy, options, envelope, connection, queue, after_commit, token, attached, session
    )


def dispatch(prepared: PreparedJob) -> Receipt:
    return Receipt(prepared.envelope.id, "deferred" if defer(prepared) else send_now(prepared))


def defer(prepared: PreparedJob) -> bool:
    if any(feature.defer(prepared, partial(send_now, prepared)) for feature in prepared.features):
        return True
    if prepared.session is not None and prepared.after_commit:
        raise ConfigurationError(
            f"dispatch(session=...) takes a watched SQLAlchemy session, and this "
            f"{type(prepared.session).__name__} is not one. Call sqsjobs.contrib.sqlalchemy.watch() "
            "on its sessionmaker or engine."
        )
    return False


def send_now(prepared: PreparedJob) -> Status:
    if not admit(prepared):
        return "duplicate"
    queued = False
    try:
        post(prepared.connection, prepared.queue, prepared.envelope, prepared.deduplication_id)
        queued = True
    finally:
        tell_features(prepared, queued)
    announce(prepared)
    return "queued"


def admit(prepared: PreparedJob) -> bool:
    """Let the features see the parcel. If this returns True, `tell_features` must follow."""
    for index, feature in enumerate(prepared.features):
        admitted = False
        try:
            admitted = feature.before_send(prepared)
        finally:
            if not admitted:
                _after_send(prepared, prepared.features[:index], queued=False)
        if not admitted:
            return False
    return True


def tell_features(prepared: PreparedJob, queued: bool) -> None:
    _after_send(prepared, prepared.features, queued)


def announce(prepared: PreparedJob) -> None:
    envelope = prepared.envelope
    events.emit(events.JobQueued(envelope.id, envelope.job, short_name(prepared.queue), 0))


def post(
    connection: Connection, queue: str, envelope: Envelope, deduplication_id: str | None = None
) -> None:
    """Send one envelope, new or seen before, without the features."""
    entry = outgoing(queue, packing.keep_objects(envelope, connection), deduplication_id)
    send_one(connection, queue, entry)


def outgoing(queue: str, envelope: Envelope, deduplication_id: str | None = None) -> SendEntry:
    if is_fifo(queue):
        # A new id for each send: SQS swallows a repeated one even when the first is long gone.
        group = envelope.group or short_name(queue)
        return SendEntry(envelope.dump(), 0, group, deduplication_id or str(uuid4()))
    return SendEntry(envelope.dump(), max(envelope.due_at - clock.now(), 0), envelope.group)


def _after_send(prepared: PreparedJob, told: list[extensions.Extension], queued: bool) -> None:
    for feature in reversed(told):
        try:
            feature.after_send(prepared, queued)
        except SqsJobsError as error:
            log.warning("After sending %s: %s", prepared.envelope.job, error)


def _route(
    job: Job, options: Options, routing: Routing, now: float
) -> tuple[str, float, str | None]:
    """The queue, the delay and the group."""
    for name in routing.keys() - Routing.__optional_keys__:
        raise TypeError(
            f"dispatch() has no option {name!r}. It takes {', '.join(Routing.__annotations__)}; "
            f"fields go in {type(job).__name__}(...)."
        )
    try:
        queue = queue_reference(routing.get("queue") or options.queue or settings.current().queue)
        delay = _delay(routing.get("delay"), options, now)
    except ValueError as error:
        raise ConfigurationError(f"{type(job).__name__}: {error}.") from None
    if is_fifo(queue) and delay:
        raise ConfigurationError(
            f"A FIFO queue ({short_name(queue)}) cannot delay a job. Use a standard queue."
        )
    if routing.get("deduplication_id") and not is_fifo(queue):
        raise ConfigurationError(
            f"deduplication_id needs a FIFO queue, and {short_name(queue)} is not. Use unique_for."
        )
    group = job.group_key() if routing.get("group") is None else routing["group"]
    return queue, delay, None if group is None else str(group)


def _delay(delay: Duration | datetime | None, options: Options, now: float) -> float:
    if isinstance(delay, datetime):
        if delay.utcoffset() is None:
            raise ValueError("delay is a datetime with no time zone; give it one, such as UTC")
        delay = max(delay.timestamp() - now, 0)
    return options.delay if delay is None else durations.seconds(delay, "delay")
