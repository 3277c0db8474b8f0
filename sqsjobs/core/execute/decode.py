"""Step 1: from a message to a job that is due, or to the reason why it cannot run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqsjobs import connections
from sqsjobs._util import clock
from sqsjobs.connections.base import Connection, Message, is_fifo
from sqsjobs.core import extensions
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.options import Options
from sqsjobs.core.execute import fifo
from sqsjobs.core.execute.control_flow import ControlFlow, Fail, Unrecognized, Wait
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.core.message import codec, packing
from sqsjobs.core.message.envelope import UNREADABLE, VERSION, Envelope
from sqsjobs.errors import ConfigurationError, Redriven, UnknownJob, UnreadableMessage

if TYPE_CHECKING:
    from sqsjobs.core.job import Job

_NO_OPTIONS = Options()


@dataclass(slots=True, repr=False)  # it holds secrets in the clear
class Delivery:
    """One message on its way through the core."""

    message: Message
    source: Connection | None  # None: the default one
    watch: RuntimeHooks
    envelope: Envelope
    cls: type[Job] | None = None
    options: Options = _NO_OPTIONS
    features: list[extensions.Extension] = field(default_factory=list)
    data: dict[str, Any] | None = None
    obstacle: ControlFlow | None = None  # why the job cannot run
    started_at: float = 0  # 0: it has not run
    seconds: float = 0

    @property
    def connection(self) -> Connection:
        """Opened on first use: a job that succeeds never needs it, nor boto3."""
        return self.source or connections.get()

    def build(self) -> Job:
        """A fresh instance, as it was dispatched."""
        if self.cls is None or self.data is None:
            raise UnknownJob(f"{self.envelope.job} cannot be built here.")
        try:
            return codec.decode(self.cls, self.data)
        except ValueError as error:
            unfit = UnknownJob(f"The payload does not fit {self.envelope.job}: {error}")
            raise Unrecognized(unfit) from None


def decode(message: Message, connection: Connection | None, watch: RuntimeHooks) -> Delivery:
    try:
        delivery = Delivery(message, connection, watch, open_envelope(message))
    except UnreadableMessage as error:
        return Delivery(message, connection, watch, wrap_unreadable(message), obstacle=Fail(error))
    if message.receives > 1 and is_fifo(message.queue):
        delivery.envelope = fifo.recall(message, delivery.envelope)
    delivery.obstacle = _check_due(delivery) or _recognize(delivery) or _open_payload(delivery)
    return delivery


def open_envelope(message: Message) -> Envelope:
    envelope = Envelope.parse(message.body)
    if envelope.id and (envelope.group or envelope.v or not message.group):
        return envelope
    # A bare message from another service: from now on it carries what SQS knew about it.
    group = envelope.group or message.group
    return envelope.replace(v=envelope.v or VERSION, id=envelope.id or message.id, group=group)


def wrap_unreadable(message: Message) -> Envelope:
    data = {"body": message.body}
    return Envelope(v=VERSION, id=message.id, job=UNREADABLE, group=message.group, data=data)


def _check_due(delivery: Delivery) -> ControlFlow | None:
    early = delivery.envelope.due_at - clock.now()
    return Wait(early) if early > 0 else None


def _recognize(delivery: Delivery) -> ControlFlow | None:
    envelope = delivery.envelope
    if envelope.v > VERSION or (envelope.uses and extensions.missing(envelope.uses)):
        return Unrecognized(UnknownJob(f"{envelope.job} needs a newer sqsjobs. Upgrade it here."))
    delivery.cls = registry.find(envelope.job)
    if delivery.cls:
        delivery.options = registry.options_of(delivery.cls)
    delivery.features = extensions.active(delivery.options, envelope.uses)
    if delivery.cls:
        return None
    advice = "Check SQSJOBS_APP, or list its old name in former_names."
    return Unrecognized(UnknownJob(f"There is no job named {envelope.job}. {advice}"))


def _open_payload(delivery: Delivery) -> ControlFlow | None:
    envelope = delivery.envelope
    if delivery.options.encrypted and "key" not in (envelope.packed or ()):
        return Fail(UnreadableMessage(f"{envelope.job} must be encrypted, and this one is not."))
    try:
        if envelope.packed:
            delivery.data = packing.unpack(envelope, delivery.connection)
        else:
            delivery.data = envelope.data or {}
    except UnreadableMessage as error:
        return Fail(error)
    except ConfigurationError as error:  # a key or the bucket, which the next deploy may bring
        return Unrecognized(UnknownJob(str(error)))
    if envelope.redrives > 1:
        return Fail(Redriven("It was redriven twice: it seems to take down the whole worker."))
    return None
