"""The `memory` connection: queues inside this process that behave like those of SQS.

Delays and leases go by `clock.now()`, so a test can move time forward instead of waiting.
"""

import heapq
import itertools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import uuid4

from sqsjobs import settings
from sqsjobs._util import clock
from sqsjobs.connections.base import (
    DAY,
    MAX_BYTES,
    Bucket,
    Connection,
    Message,
    QueueInfo,
    Refusals,
    SendEntry,
    dead_letter_name,
    redrive_after,
    short_name,
)
from sqsjobs.connections.fifo_order import FifoOrder, fifo_group
from sqsjobs.errors import ServiceError

DEDUPLICATION_WINDOW_S = 300
POLL_INTERVAL_S = 0.01


@dataclass
class _Entry:
    """A message in a queue."""

    id: str
    body: str
    group: str | None
    sent_at: float
    visible_at: float
    receives: int = 0

    @property
    def handle(self) -> str:
        """The handle of the latest receive. It stops working at the next one."""
        return f"{self.id}#{self.receives}"


class _Queue:
    """One queue's messages. The connection holds its lock while it uses these."""

    def __init__(self, name: str) -> None:
        self.entries: dict[str, _Entry] = {}
        self._name = name
        # A heap of (visible_at, sequence number, id). An item stays in it when its message is
        # deleted or given another time, and is ignored when it comes up.
        self._by_visible_at: list[tuple[float, int, str]] = []
        self._sequence = itertools.count()
        # On a FIFO queue, only the first message of each group is in the heap.
        self._fifo_order: FifoOrder[_Entry] = FifoOrder()
        self._deduplicated_until: dict[tuple[str | None, str], float] = {}

    def add(self, sent: SendEntry, now: float) -> None:
        if sent.deduplication_id:
            # The FIFO queues that `provision` makes compare ids within a group only.
            key = (sent.group, sent.deduplication_id)
            if self._deduplicated_until.get(key, 0) > now:
                return
            self._deduplicated_until[key] = now + DEDUPLICATION_WINDOW_S
        entry = _Entry(str(uuid4()), sent.body, sent.group, now, now + max(sent.delay, 0))
        self.entries[entry.id] = entry
        is_first_in_group = self._fifo_order.add(fifo_group(self._name, entry.group), entry)
        if is_first_in_group:
            self.make_visible_at(entry, entry.visible_at)

    def take(self, limit: int, lease: int, now: float) -> list[_Entry]:
        taken: dict[str, _Entry] = {}
        while self._by_visible_at and self._by_visible_at[0][0] <= now and len(taken) < limit:
            visible_at, _, entry_id = heapq.heappop(self._by_visible_at)
            entry = self.entries.get(entry_id)
            if entry and entry.visible_at == visible_at:
                taken[entry_id] = entry
        for entry in taken.values():
            entry.receives += 1
            self.make_visible_at(entry, now + lease)
        return list(taken.values())

    def find(self, handle: str) -> _Entry | None:
        """Return the handle's message, unless it has been deleted or received again."""
        entry = self.entries.get(handle.partition("#")[0])
        return entry if entry and entry.handle == handle else None

    def remove(self, entry: _Entry) -> None:
        del self.entries[entry.id]
        next_in_group = self._fifo_order.finish(fifo_group(self._name, entry.group), entry)
        if next_in_group:
            self.make_visible_at(next_in_group, next_in_group.visible_at)

    def make_visible_at(self, entry: _Entry, visible_at: float) -> None:
        entry.visible_at = visible_at
        heapq.heappush(self._by_visible_at, (visible_at, next(self._sequence), entry.id))


class MemoryBucket:
    """A bucket for large payloads, whose objects never expire."""

    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}

    def put(self, key: str, content: bytes) -> None:
        self.objects[key] = content

    def get(self, key: str, max_bytes: int) -> bytes | None:
        return self.objects.get(key)

    def touch(self, key: str) -> None:
        pass

    def provision(self) -> bool:
        return False


class MemoryConnection(Connection):
    """Keeps queues in this process. A queue exists from when it is first used."""

    shared = False

    def __init__(self) -> None:
        super().__init__()
        self._queues: dict[str, _Queue] = {}
        self._bucket = MemoryBucket()
        self._lock = threading.RLock()

    def marks(self, app: str) -> dict[str, list[str]]:
        """Only one app can reach these queues, so every one of them counts as marked."""
        with self._lock:
            dead_letters = {dead_letter_name(queue) for queue in self._queues}
            return {queue: [] for queue in self._queues if queue not in dead_letters}

    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        with self._lock:
            now = clock.now()
            for entry in entries:
                self._queue(queue).add(entry, now)
        return {}

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        deadline = time.monotonic() + wait
        while True:
            messages = self._take(queue, limit, lease)
            if messages or time.monotonic() >= deadline:
                return messages
            time.sleep(POLL_INTERVAL_S)

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        with self._lock:
            contents = self._queue(queue)
            for handle in handles:
                entry = contents.find(handle)
                if entry:
                    contents.remove(entry)
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        refused: Refusals = {}
        with self._lock:
            contents = self._queue(queue)
            for index, (handle, seconds) in enumerate(entries):
                entry = contents.find(handle)
                if entry:
                    contents.make_visible_at(entry, clock.now() + seconds)
                else:
                    refused[index] = ServiceError("The message is no longer held by this handle.")
        return refused

    def describe(self, queue: str) -> QueueInfo:
        with self._lock:
            now = clock.now()
            entries = self._queue(queue).entries.values()
            hidden = [entry for entry in entries if entry.visible_at > now]
            in_flight = sum(1 for entry in hidden if entry.receives)
            return QueueInfo(
                dead_letters=dead_letter_name(queue),
                max_receives=redrive_after(queue),
                max_bytes=MAX_BYTES,
                retention=7 * DAY,
                visible=len(entries) - len(hidden),
                in_flight=in_flight,
                delayed=len(hidden) - in_flight,
            )

    def provision(self, queue: str) -> bool:
        return False

    def clear(self, queue: str) -> None:
        with self._lock:
            self._queues[short_name(queue)] = _Queue(short_name(queue))

    def bucket(self) -> Bucket | None:
        return self._bucket if settings.current().bucket else None

    def _queue(self, queue: str) -> _Queue:
        name = short_name(queue)
        if name not in self._queues:
            self._queues[name] = _Queue(name)
        return self._queues[name]

    def _take(self, queue: str, limit: int, lease: int) -> list[Message]:
        with self._lock:
            now = clock.now()
            return [
                Message(
                    queue=queue,
                    id=entry.id,
                    handle=entry.handle,
                    body=entry.body,
                    receives=entry.receives,
                    sent_at=entry.sent_at,
                    received_at=now,
                    group=entry.group,
                )
                for entry in self._queue(queue).take(limit, lease, now)
            ]
