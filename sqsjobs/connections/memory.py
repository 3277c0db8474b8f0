"""The `memory` connection: queues inside this process, on the movable clock, shaped like SQS."""

import heapq
import itertools
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from sqsjobs import clock, settings
from sqsjobs.connections.base import (
    DAY,
    MAX_BYTES,
    Bucket,
    Connection,
    Message,
    Outgoing,
    QueueInfo,
    Refusals,
    dead_letter_name,
    is_fifo,
    redrive_after,
    short_name,
)
from sqsjobs.errors import ServiceError

DEDUPLICATION_WINDOW = 300


@dataclass
class _Entry:
    id: str
    body: str
    group: str | None
    sent_at: float
    visible_at: float
    receives: int = 0


@dataclass
class _Queue:
    entries: dict[str, _Entry] = field(default_factory=dict)
    # A heap of (visible_at, order, id). A row is outdated once its entry's time has changed.
    timeline: list[tuple[float, int, str]] = field(default_factory=list)
    # On FIFO only a group's head is on the timeline.
    groups: defaultdict[str | None, deque[_Entry]] = field(
        default_factory=lambda: defaultdict(deque)
    )
    seen: dict[str, float] = field(default_factory=dict)


class MemoryBucket:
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
    shared = False

    def __init__(self) -> None:
        super().__init__()
        self._queues: defaultdict[str, _Queue] = defaultdict(_Queue)
        self._bucket = MemoryBucket()
        self._order = itertools.count()
        self._lock = threading.RLock()

    def marks(self, app: str) -> dict[str, list[str]]:
        """Only one app can reach these queues, so every one of them counts as marked."""
        with self._lock:
            dead_letters = {dead_letter_name(queue) for queue in self._queues}
            return {queue: [] for queue in self._queues if queue not in dead_letters}

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Refusals:
        with self._lock:
            held, now = self._queue(queue), clock.now()
            for body, delay, group, deduplication_id in entries:
                if deduplication_id:
                    if held.seen.get(deduplication_id, 0) > now:
                        continue
                    held.seen[deduplication_id] = now + DEDUPLICATION_WINDOW
                entry = _Entry(str(uuid4()), body, group, now, now + max(delay, 0))
                held.entries[entry.id] = entry
                if is_fifo(queue):
                    held.groups[group].append(entry)
                if not is_fifo(queue) or len(held.groups[group]) == 1:
                    self._show(held, entry, entry.visible_at)
        return {}

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        deadline = time.monotonic() + wait
        while not (found := self._take(queue, limit, lease)) and time.monotonic() < deadline:
            time.sleep(0.01)
        return found

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        with self._lock:
            held = self._queue(queue)
            for entry in filter(None, (_leased(held, handle) for handle in handles)):
                del held.entries[entry.id]
                if is_fifo(queue):
                    group = held.groups[entry.group]
                    group.popleft()
                    if group:
                        self._show(held, group[0], group[0].visible_at)
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        refused: Refusals = {}
        with self._lock:
            held = self._queue(queue)
            for index, (handle, seconds) in enumerate(entries):
                if entry := _leased(held, handle):
                    self._show(held, entry, clock.now() + seconds)
                else:
                    refused[index] = ServiceError("The message is no longer held by this handle.")
        return refused

    def describe(self, queue: str) -> QueueInfo:
        with self._lock:
            entries, now = self._queue(queue).entries.values(), clock.now()
            hidden = [entry for entry in entries if entry.visible_at > now]
            in_flight = sum(1 for entry in hidden if entry.receives)
            counts = len(entries) - len(hidden), in_flight, len(hidden) - in_flight
        return QueueInfo(dead_letter_name(queue), redrive_after(queue), MAX_BYTES, 7 * DAY, *counts)

    def provision(self, queue: str) -> bool:
        return False

    def clear(self, queue: str) -> None:
        with self._lock:
            self._queues[short_name(queue)] = _Queue()

    def bucket(self) -> Bucket | None:
        return self._bucket if settings.current().bucket else None

    def _queue(self, queue: str) -> _Queue:
        return self._queues[short_name(queue)]

    def _show(self, held: _Queue, entry: _Entry, at: float) -> None:
        entry.visible_at = at
        heapq.heappush(held.timeline, (at, next(self._order), entry.id))

    def _take(self, queue: str, limit: int, lease: int) -> list[Message]:
        with self._lock:
            held, now = self._queue(queue), clock.now()
            taken: dict[str, _Entry] = {}
            while held.timeline and held.timeline[0][0] <= now and len(taken) < limit:
                at, _, id = heapq.heappop(held.timeline)
                if (entry := held.entries.get(id)) and entry.visible_at == at:
                    taken[id] = entry
            for entry in taken.values():
                entry.receives += 1
                self._show(held, entry, now + lease)
            return [
                Message(queue, e.id, _handle(e), e.body, e.receives, e.sent_at, now, e.group)
                for e in taken.values()
            ]


def _handle(entry: _Entry) -> str:
    return f"{entry.id}#{entry.receives}"


def _leased(held: _Queue, handle: str) -> _Entry | None:
    entry = held.entries.get(handle.partition("#")[0])
    return entry if entry and _handle(entry) == handle else None
