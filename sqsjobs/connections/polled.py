"""What SQS does by itself, for a back end that only keeps messages: waiting and redrive."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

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

FAILED = ".failed"  # no queue's own name can end so, whereas one may well end in -failed
POLL_EVERY = 0.1
RETENTION = 100 * 365 * DAY  # nothing expires


class PolledConnection(Connection):
    @abstractmethod
    def take(self, queue: str, limit: int, lease: int) -> list[Message]:
        """Lease the messages that are visible now."""

    @abstractmethod
    def count(self, queue: str) -> tuple[int, int, int]:
        """Visible, in flight and delayed."""

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        deadline = time.monotonic() + wait
        while True:
            found = [each for each in self.take(queue, limit, lease) if not self._redrive(each)]
            if found or time.monotonic() >= deadline:
                return found
            time.sleep(POLL_EVERY)

    def describe(self, queue: str) -> QueueInfo:
        dead_letters = None if queue.endswith(FAILED) else short_name(queue) + FAILED
        limits = redrive_after(queue), MAX_BYTES, RETENTION
        return QueueInfo(dead_letters, *limits, *self.count(queue))

    def bucket(self) -> Bucket | None:
        from sqsjobs import connections

        return connections.get("sqs").bucket() if settings.current().bucket else None

    def open_async(self) -> AsyncConnection:
        from sqsjobs.connections.async_connection import AsyncConnection

        class ShortPolling(AsyncConnection):
            """A long poll saves nothing here, and a stopping worker would wait for it."""

            async def receive(
                self, queue: str, *, limit: int, wait: int, lease: int
            ) -> list[Message]:
                return await super().receive(queue, limit=limit, wait=min(wait, 1), lease=lease)

        return ShortPolling(self)

    def _redrive(self, message: Message) -> bool:
        queue = message.queue
        if message.receives <= redrive_after(queue) or queue.endswith(FAILED):
            return False
        self.send(short_name(queue) + FAILED, [SendEntry(message.body, group=message.group)])
        self.delete(queue, [message.handle])
        return True


def stored_name(queue: str) -> str:
    if is_fifo(queue):
        raise ConfigurationError(
            f"{short_name(queue)} is a FIFO queue, and only SQS has those. "
            "Use the sqs connection for it, or a name without .fifo."
        )
    return full_name(queue)


def lost_leases(indexes: Iterable[int]) -> Refusals:
    return dict.fromkeys(indexes, ServiceError("The message is no longer held by this handle."))
