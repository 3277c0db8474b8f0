"""What a queue back end must do. It moves text; it knows no rule about jobs."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sqsjobs import settings
from sqsjobs.errors import ConfigurationError, ServiceError

if TYPE_CHECKING:
    from sqsjobs.connections.feed import Feed

BATCH = 10  # entries in one call
MAX_BYTES = 1_048_576  # in one SQS message, and in one batch of them
DAY = 86_400

Refusals = dict[int, ServiceError]
"""The entries of a batch that were not carried out, by index. `Unavailable` is worth retrying."""


class Outgoing(NamedTuple):
    body: str
    delay: float = 0  # a back end may deliver sooner; the core sends an early job round again
    group: str | None = None
    deduplication_id: str | None = None


class Message(NamedTuple):
    queue: str
    id: str
    handle: str
    body: str
    receives: int
    sent_at: float
    received_at: float
    group: str | None = None
    redriven_from: str | None = None  # in a dead-letter queue: the queue that redrive took it from

    @classmethod
    def of(
        cls, queue: str, id: str, handle: str, body: str, attributes: dict[str, str], now: float
    ) -> Message:
        """From SQS's system attributes, which a receive and a Lambda record spell alike."""
        receives = int(attributes.get("ApproximateReceiveCount", 1))
        sent_at = int(attributes.get("SentTimestamp", now * 1000)) / 1000
        group, source = attributes.get("MessageGroupId"), attributes.get("DeadLetterQueueSourceArn")
        return cls(queue, id, handle, body, receives, sent_at, now, group, source)


class QueueInfo(NamedTuple):
    dead_letters: str | None
    max_receives: int
    max_bytes: int
    retention: float
    visible: int
    in_flight: int
    delayed: int

    @property
    def undelayed(self) -> int:
        return self.visible + self.in_flight


class Bucket(Protocol):
    """Payloads too large for a message. An object expires unless it is touched."""

    def put(self, key: str, content: bytes) -> None: ...
    def get(self, key: str, max_bytes: int) -> bytes | None: ...
    def touch(self, key: str) -> None: ...
    def provision(self) -> bool: ...


class Connection(ABC):
    """Calls take up to `BATCH` entries, are safe across threads, and raise only our errors."""

    shared = True  # whether another process can see these queues
    url_without_secrets = ""  # This is set for a connection that was opened by its URL.

    def __init__(self) -> None:
        self._described: dict[str, tuple[float, QueueInfo]] = {}

    @abstractmethod
    def send(self, queue: str, entries: Sequence[Outgoing]) -> Refusals: ...

    @abstractmethod
    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        """Wait up to `wait` seconds for messages, and hide those found for `lease` seconds."""

    @abstractmethod
    def delete(self, queue: str, handles: Sequence[str]) -> Refusals: ...

    @abstractmethod
    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        """Hide each handle's message for that many seconds from now. Refuses a lost lease."""

    @abstractmethod
    def describe(self, queue: str) -> QueueInfo: ...

    @abstractmethod
    def provision(self, queue: str) -> bool:
        """Create the queue and its dead-letter queue. False if nothing was missing."""

    @abstractmethod
    def clear(self, queue: str) -> None: ...

    def endpoint(self, queue: str) -> str:
        """Name the server that has this queue, with no password, for comparing and for logs."""
        return self.url_without_secrets

    def mark(self, queue: str, app: str, packages: Sequence[str]) -> None:
        """Record that the app, whose jobs are in those packages, uses the queue."""
        return None

    def marks(self, app: str) -> dict[str, list[str]]:
        """The packages in each of the app's marks, by the queue's name without the prefix."""
        return {}

    def bucket(self) -> Bucket | None:
        return None

    def feed(self) -> Feed:
        """The same calls for the worker's event loop."""
        from sqsjobs.connections.feed import Feed

        return Feed(self)

    def limits(self, queue: str) -> QueueInfo:
        """`describe`, up to five minutes old: for what is configured, not for the counts."""
        now = time.monotonic()
        if queue not in self._described or self._described[queue][0] < now:
            self._described[queue] = now + 300, self.describe(queue)
        return self._described[queue][1]

    def dead_letters(self, queue: str) -> str:
        if found := self.limits(queue).dead_letters:
            return found
        self._described.pop(queue, None)
        raise ConfigurationError(
            f"The queue {short_name(queue)} has no dead-letter queue to keep its failed jobs in. "
            f"Run: sqsjobs provision --queue {short_name(queue)}"
        )


class SendOnly(Connection):
    """A connection that keeps no messages."""

    shared = False

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        return []

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        return {}

    def describe(self, queue: str) -> QueueInfo:
        return QueueInfo(dead_letter_name(queue), 1000, 128 * MAX_BYTES, DAY, 0, 0, 0)

    def provision(self, queue: str) -> bool:
        return False

    def clear(self, queue: str) -> None:
        pass


def is_fifo(queue: str) -> bool:
    return queue.endswith(".fifo")


def full_name(queue: str) -> str:
    """The name that the back end knows, from a name, URL or ARN."""
    if ":" in queue:
        return queue.rpartition("/" if "/" in queue else ":")[2]
    return settings.current().prefix + queue


def short_name(queue: str) -> str:
    """The name that the app knows: no address and no prefix."""
    return full_name(queue).removeprefix(settings.current().prefix) if ":" in queue else queue


def dead_letter_name(queue: str) -> str:
    return queue.removesuffix(".fifo") + ("-failed.fifo" if is_fifo(queue) else "-failed")


def redrive_after(queue: str) -> int:
    """How many receives a new queue allows. On FIFO every wait costs one."""
    return 1000 if is_fifo(queue) else 10
