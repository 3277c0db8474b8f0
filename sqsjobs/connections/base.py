"""What a queue back end must do, and how queues are named.

A back end only moves text. It knows none of the rules about jobs.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sqsjobs import settings
from sqsjobs.errors import ConfigurationError, ServiceError

if TYPE_CHECKING:
    from sqsjobs.connections.async_connection import AsyncConnection

BATCH = 10  # The most entries that one call may have.
MAX_BYTES = 1_048_576  # The largest SQS message, and also the largest batch of messages.
DAY = 86_400
LIMITS_CACHE_S = 300

Refusals = dict[int, ServiceError]
"""The entries of a batch that were not carried out, by index. `Unavailable` is worth retrying."""


class SendEntry(NamedTuple):
    """One message to send."""

    body: str
    # In seconds. A back end may deliver sooner, and a job that arrives early is then sent again.
    delay: float = 0
    group: str | None = None
    deduplication_id: str | None = None


class Message(NamedTuple):
    """One delivery of a message. Its times are in seconds since the epoch."""

    queue: str
    id: str
    handle: str  # Identifies this delivery to `delete` and `hide`.
    body: str
    receives: int  # How often the message has been received, including this time.
    sent_at: float
    received_at: float
    group: str | None = None
    redriven_from: str | None = None  # The queue from which SQS moved it to a dead-letter queue.

    @classmethod
    def of(
        cls, queue: str, id: str, handle: str, body: str, attributes: dict[str, str], now: float
    ) -> Message:
        """Build a message from SQS's system attributes, as in a receive or a Lambda event."""
        return cls(
            queue,
            id,
            handle,
            body,
            receives=int(attributes.get("ApproximateReceiveCount", 1)),
            sent_at=int(attributes.get("SentTimestamp", now * 1000)) / 1000,
            received_at=now,
            group=attributes.get("MessageGroupId"),
            redriven_from=attributes.get("DeadLetterQueueSourceArn"),
        )


class QueueInfo(NamedTuple):
    """A queue's settings and its counts of messages. On SQS the counts may lag by a minute."""

    dead_letters: str | None  # Its dead-letter queue, if it has one.
    max_receives: int  # After this many receives, a message moves to the dead-letter queue.
    max_bytes: int
    retention: float  # The seconds after which a message is deleted.
    visible: int
    in_flight: int
    delayed: int

    @property
    def undelayed(self) -> int:
        """The number of messages that are waiting or have been received."""
        return self.visible + self.in_flight


class _CachedInfo(NamedTuple):
    info: QueueInfo
    expires_at: float


class Bucket(Protocol):
    """Storage for payloads too large for a message. An object expires unless it is touched."""

    def put(self, key: str, content: bytes) -> None:
        """Store an object."""

    def get(self, key: str, max_bytes: int) -> bytes | None:
        """Return up to `max_bytes` of an object, or None if it does not exist."""

    def touch(self, key: str) -> None:
        """Restart an object's time to expiry."""

    def provision(self) -> bool:
        """Create the bucket. Return False if nothing was missing."""


class Connection(ABC):
    """A queue back end.

    Its methods are safe to call from any thread, and raise only `SqsJobsError`. A batch call takes
    up to `BATCH` entries. It raises if the whole call fails, and otherwise returns the errors of
    the entries that were refused.

    Example:
        connection = connections.get()
        for message in connection.receive("default", limit=10, wait=20, lease=60):
            connection.delete("default", [message.handle])
    """

    shared = True  # Whether other processes can see these queues.
    url_without_secrets = ""  # This is set for a connection that was opened by its URL.

    def __init__(self) -> None:
        self._limits_cache: dict[str, _CachedInfo] = {}

    @abstractmethod
    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        """Put messages on a queue.

        Args:
            queue: The queue's name, URL or ARN.
            entries: The messages.

        Returns:
            The error for each entry that was refused, by its index.
        """

    @abstractmethod
    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        """Take messages from a queue. A short or empty result does not prove that it is empty.

        Args:
            queue: The queue's name, URL or ARN.
            limit: The most messages to return.
            wait: How many seconds to wait if there are none.
            lease: For how many seconds the messages are hidden from other receivers.
        """

    @abstractmethod
    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        """Delete received messages by their handles.

        Args:
            queue: The queue's name, URL or ARN.
            handles: The `handle` of each message, from its latest receive.

        Returns:
            The error for each handle that was refused, by its index.
        """

    @abstractmethod
    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        """Hide each handle's message for the given number of seconds from now.

        Zero makes the message visible at once. An entry is refused if its lease has been lost.

        Args:
            queue: The queue's name, URL or ARN.
            entries: For each message, its handle and the number of seconds.

        Returns:
            The error for each entry that was refused, by its index.
        """

    @abstractmethod
    def describe(self, queue: str) -> QueueInfo:
        """Read a queue's settings and counts.

        Args:
            queue: The queue's name, URL or ARN.

        Raises:
            QueueNotFound: The queue does not exist.
        """

    @abstractmethod
    def provision(self, queue: str) -> bool:
        """Create the queue and its dead-letter queue, and wait until they can be used.

        Args:
            queue: The queue's name, URL or ARN.

        Returns:
            False if nothing was missing.
        """

    @abstractmethod
    def clear(self, queue: str) -> None:
        """Delete every message on a queue, including those that are delayed or in flight.

        Args:
            queue: The queue's name, URL or ARN.
        """

    def endpoint(self, queue: str) -> str:
        """Name the server that has this queue, with no password, for comparing and for logs.

        Args:
            queue: The queue's name, URL or ARN.
        """
        return self.url_without_secrets

    def mark(self, queue: str, app: str, packages: Sequence[str]) -> None:
        """Record on the server that an app uses this queue, so that commands can find it later.

        That record is called a mark. It is how `sqsjobs status` knows of a queue that no job class
        names. A back end that cannot keep marks does nothing.

        Args:
            queue: The queue's name, URL or ARN.
            app: The name that tells this app's marks from those of other apps.
            packages: The packages that hold the app's jobs.
        """
        return None

    def marks(self, app: str) -> dict[str, list[str]]:
        """Return the queues that `mark` has recorded for an app.

        Args:
            app: The name that was given to `mark`.

        Returns:
            The packages in each mark, by the queue's name without the prefix.
        """
        return {}

    def bucket(self) -> Bucket | None:
        """Return the storage for large payloads, or None if there is none."""
        return None

    def open_async(self) -> AsyncConnection:
        """Open this connection for use on the running event loop. The caller must close it."""
        # Producers and Lambda functions seldom need asyncio, which is slow to import.
        from sqsjobs.connections.async_connection import AsyncConnection

        return AsyncConnection(self)

    def limits(self, queue: str) -> QueueInfo:
        """Return what `describe` gave in the last five minutes. Use it for settings, not counts.

        Args:
            queue: The queue's name, URL or ARN.
        """
        now = time.monotonic()
        cached = self._limits_cache.get(queue)
        if cached is None or cached.expires_at < now:
            cached = _CachedInfo(self.describe(queue), now + LIMITS_CACHE_S)
            self._limits_cache[queue] = cached
        return cached.info

    def dead_letters(self, queue: str) -> str:
        """Return the queue's dead-letter queue.

        Args:
            queue: The queue's name, URL or ARN.

        Raises:
            ConfigurationError: It has none.
        """
        dead_letter_queue = self.limits(queue).dead_letters
        if dead_letter_queue:
            return dead_letter_queue
        # Forget the settings, so that the next call notices if the queue has been given one.
        self._limits_cache.pop(queue, None)
        raise ConfigurationError(
            f"The queue {short_name(queue)} has no dead-letter queue to keep its failed jobs in. "
            f"Run: sqsjobs provision --queue {short_name(queue)}"
        )


class SendOnly(Connection):
    """The base of connections that keep no messages, so that only `send` does anything."""

    shared = False

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        return []

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        return {}

    def describe(self, queue: str) -> QueueInfo:
        return QueueInfo(
            dead_letters=dead_letter_name(queue),
            max_receives=1000,
            max_bytes=128 * MAX_BYTES,
            retention=DAY,
            visible=0,
            in_flight=0,
            delayed=0,
        )

    def provision(self, queue: str) -> bool:
        return False

    def clear(self, queue: str) -> None:
        pass


def is_fifo(queue: str) -> bool:
    """Return whether a name, URL or ARN is that of a FIFO queue."""
    return queue.endswith(".fifo")


def full_name(queue: str) -> str:
    """Return the name that the back end uses, with `SQSJOBS_PREFIX`, for a name, URL or ARN."""
    if ":" not in queue:
        return settings.current().prefix + queue
    separator = "/" if "/" in queue else ":"
    return queue.rpartition(separator)[2]


def short_name(queue: str) -> str:
    """Return the name that the app uses, without `SQSJOBS_PREFIX`, for a name, URL or ARN."""
    if ":" not in queue:
        return queue
    return full_name(queue).removeprefix(settings.current().prefix)


def dead_letter_name(queue: str) -> str:
    """Return the name that `provision` gives to a queue's dead-letter queue."""
    suffix = "-failed.fifo" if is_fifo(queue) else "-failed"
    return queue.removesuffix(".fifo") + suffix


def redrive_after(queue: str) -> int:
    """Return how many receives a new queue allows before a message is dead-lettered.

    A FIFO job waits in its place on the queue, so each of its retries costs a receive.
    """
    return 1000 if is_fifo(queue) else 10
