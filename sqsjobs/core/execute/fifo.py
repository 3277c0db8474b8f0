"""Waiting on a FIFO queue.

A copy of the message would lose its place in its group, so the message itself stays, hidden. Its
body cannot change, so its count of tries and the like are kept in the store, under SQS's id for it.
"""

from contextlib import suppress
from math import ceil
from typing import Any

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.connections.base import Message, QueueInfo, short_name
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.message.envelope import Checkpoint, Envelope
from sqsjobs.errors import CannotWait, ConfigurationError, StoreMissing
from sqsjobs.stores import keys

# SQS refuses to hide a message until more than 12 hours after its receive.
LONGEST_LEASE_S = 43_200 - 120
LEAST_MAX_RECEIVES = 100


def with_stored_progress(message: Message, envelope: Envelope) -> Envelope:
    """Return the envelope with the progress of this message's earlier deliveries."""
    with suppress(StoreMissing):  # Without a store, none was ever written.
        progress = stores.get("FIFO").read(keys.fifo_progress(message.id))
        if progress:
            checkpoint = progress["checkpoint"] and Checkpoint(*progress["checkpoint"])
            return envelope.replace(**progress | {"checkpoint": checkpoint})
    return envelope


def store_progress(message: Message, envelope: Envelope) -> None:
    """Keep the progress for the message's next delivery.

    Raises:
        CannotWait: There is no store.
        StoreError: The store did not take it.
    """
    progress = _progress(envelope)
    if progress == _progress(Envelope.parse(message.body)):
        return  # The body says it all.
    try:
        stores.get("Waiting on a FIFO queue").put(
            keys.fifo_progress(message.id), progress, keys.FIFO_PROGRESS_TTL
        )
    except StoreMissing as error:
        raise CannotWait(str(error)) from None


def check_can_wait(message: Message, due_at: float, limits: QueueInfo) -> None:
    """Raise CannotWait if SQS would remove the message from its queue before it is due."""
    if due_at > message.sent_at + limits.retention * 0.98:
        raise CannotWait("Its wait would outlast the queue's retention.")
    if message.receives >= limits.max_receives - 1:
        raise CannotWait(f"It has used up the queue's maxReceiveCount, {limits.max_receives}.")


def seconds_to_hide(message: Message, due_at: float) -> int:
    """Return for how long to hide the message: until it is due, or as long as SQS allows."""
    now = clock.now()
    longest = LONGEST_LEASE_S - (now - message.received_at)
    return max(ceil(min(due_at - now, longest)), 0)


def check_queue(queue: str, limits: QueueInfo) -> None:
    """Raise ConfigurationError if waiting on this queue would soon have a job dead-lettered."""
    if limits.max_receives < LEAST_MAX_RECEIVES:
        raise ConfigurationError(
            f"The FIFO queue {short_name(queue)} has a maxReceiveCount of {limits.max_receives}, "
            "so jobs would be dead-lettered for waiting. Set it to 1000 in the redrive policy."
        )


def _progress(envelope: Envelope) -> dict[str, Any]:
    progress = envelope.progress()
    if SavedOutcome.of(envelope):
        progress["uses"] = envelope.uses
    return progress
