"""Waiting on a FIFO queue. A copy would lose its place, so the message itself stays hidden.

As its body cannot change, its progress is kept in the store, under SQS's id for it.
"""

from contextlib import suppress
from math import ceil

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.connections.base import DAY, Connection, Message, QueueInfo, short_name
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import CannotWait, ConfigurationError, StoreMissing

LONGEST_LEASE = 43_200 - 120  # counted from the receive; SQS refuses more
LEAST_RECEIVES = 100


def recall(message: Message, envelope: Envelope) -> Envelope:
    """The envelope with the progress of this message's earlier deliveries."""
    with suppress(StoreMissing):  # then none was ever written
        if progress := stores.get("FIFO").read(_key(message)):
            checkpoint = progress["checkpoint"] and tuple(progress["checkpoint"])
            return envelope.replace(**progress | {"checkpoint": checkpoint})
    return envelope


def hold(message: Message, envelope: Envelope, connection: Connection) -> int:
    """Store the progress, and return the seconds for which to hide the message."""
    limits, now = connection.limits(message.queue), clock.now()
    if envelope.due_at > message.sent_at + limits.retention * 0.98:
        raise CannotWait("Its wait would outlast the queue's retention.")
    if message.receives >= limits.max_receives - 1:
        raise CannotWait(f"It has used up the queue's maxReceiveCount, {limits.max_receives}.")
    try:
        stores.get("Waiting on a FIFO queue").put(_key(message), envelope.progress(), 15 * DAY)
    except StoreMissing as error:
        raise CannotWait(str(error)) from None
    longest = LONGEST_LEASE - (now - message.received_at)
    return max(ceil(min(envelope.due_at - now, longest)), 0)


def check(queue: str, limits: QueueInfo) -> None:
    if limits.max_receives < LEAST_RECEIVES:
        raise ConfigurationError(
            f"The FIFO queue {short_name(queue)} has a maxReceiveCount of {limits.max_receives}, "
            "so jobs would be dead-lettered for waiting. Set it to 1000 in the redrive policy."
        )


def _key(message: Message) -> tuple[str, str]:
    return f"fifo:{message.id}", "-"
