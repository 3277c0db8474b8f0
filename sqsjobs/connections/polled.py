"""The base of the database and Redis connections, whose servers only keep messages.

SQS does two more things by itself, which are done here instead: it waits for a message to arrive,
and it moves a message that has been received too often to the dead-letter queue.
"""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from sqsjobs import settings
from sqsjobs.connections.base import (
    DAY,
    MAX_BYTES,
    Bucket,
    Connection,
    Message,
    QueueInfo,
    Refusals,
    SendEntry,
    full_name,
    is_fifo,
    redrive_after,
    short_name,
)
from sqsjobs.errors import ConfigurationError, ServiceError

if TYPE_CHECKING:
    from sqsjobs.connections.async_connection import AsyncConnection

# A user's queue may end in "-failed", as dead-letter queues do on SQS, but never in this.
DEAD_LETTER_SUFFIX = ".failed"
POLL_INTERVAL_S = 0.1
RETENTION_S = 100 * 365 * DAY  # These back ends keep a message for ever.


class MessageCounts(NamedTuple):
    """How many of a queue's messages are in each state."""

    visible: int
    in_flight: int
    delayed: int


class PolledConnection(Connection):
    """A connection that finds new messages by asking its server again and again."""

    @abstractmethod
    def take(self, queue: str, limit: int, lease: int) -> list[Message]:
        """Return up to `limit` messages that are visible now, and hide them for `lease` seconds."""

    @abstractmethod
    def count(self, queue: str) -> MessageCounts:
        """Count the queue's messages."""

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        deadline = time.monotonic() + wait
        while True:
            found = []
            for message in self.take(queue, limit, lease):
                if _is_received_too_often(message):
                    self._move_to_dead_letters(message)
                else:
                    found.append(message)
            if found or time.monotonic() >= deadline:
                return found
            time.sleep(POLL_INTERVAL_S)

    def describe(self, queue: str) -> QueueInfo:
        counts = self.count(queue)
        is_dead_letter_queue = queue.endswith(DEAD_LETTER_SUFFIX)
        return QueueInfo(
            dead_letters=None if is_dead_letter_queue else short_name(queue) + DEAD_LETTER_SUFFIX,
            max_receives=redrive_after(queue),
            max_bytes=MAX_BYTES,
            retention=RETENTION_S,
            visible=counts.visible,
            in_flight=counts.in_flight,
            delayed=counts.delayed,
        )

    def bucket(self) -> Bucket | None:
        from sqsjobs import connections

        return connections.get("sqs").bucket() if settings.current().bucket else None

    def open_async(self) -> AsyncConnection:
        from sqsjobs.connections.async_connection import AsyncConnection

        class ShortPolling(AsyncConnection):
            """Waits a second at most, since a long poll saves no requests and delays a stop."""

            async def receive(
                self, queue: str, *, limit: int, wait: int, lease: int
            ) -> list[Message]:
                return await super().receive(queue, limit=limit, wait=min(wait, 1), lease=lease)

        return ShortPolling(self)

    def _move_to_dead_letters(self, message: Message) -> None:
        dead_letters = short_name(message.queue) + DEAD_LETTER_SUFFIX
        self.send(dead_letters, [SendEntry(message.body, group=message.group)])
        self.delete(message.queue, [message.handle])


def _is_received_too_often(message: Message) -> bool:
    is_dead_letter = message.queue.endswith(DEAD_LETTER_SUFFIX)
    return not is_dead_letter and message.receives > redrive_after(message.queue)


def stored_name(queue: str) -> str:
    """Return the name under which the server keeps the queue.

    Raises:
        ConfigurationError: If it is a FIFO queue.
    """
    if is_fifo(queue):
        raise ConfigurationError(
            f"{short_name(queue)} is a FIFO queue, and only SQS has those. "
            "Use the sqs connection for it, or a name without .fifo."
        )
    return full_name(queue)


def lost_leases(indexes: Iterable[int]) -> Refusals:
    """Refuse the entries at these indexes, whose messages were deleted or received again."""
    return dict.fromkeys(indexes, ServiceError("The message is no longer held by this handle."))
