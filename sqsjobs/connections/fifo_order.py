"""The rule of a FIFO queue: in each group, an item waits until the one before it has finished.

Sending, the worker, the Lambda handler and the memory connection all keep their order with this.
"""

from collections import deque
from typing import Generic, TypeVar

from sqsjobs.connections.base import is_fifo

Item = TypeVar("Item")

FifoGroup = tuple[str, str | None]
"""A FIFO queue, and a message group on it."""


def fifo_group(queue: str, group: str | None) -> FifoGroup | None:
    """Return the group in which a message must keep its place, or None on a standard queue."""
    return (queue, group) if is_fifo(queue) else None


class FifoOrder(Generic[Item]):
    """Says whose turn it is. An item whose group is None never waits, and is not kept here."""

    def __init__(self) -> None:
        self._groups: dict[FifoGroup | None, deque[Item]] = {}
        self.size = 0

    def add(self, group: FifoGroup | None, item: Item) -> bool:
        """Put the item last in its group. Return True if it is its turn already."""
        if group is None:
            return True
        items = self._groups.setdefault(group, deque())
        items.append(item)
        self.size += 1
        return len(items) == 1

    def finish(self, group: FifoGroup | None, item: Item) -> Item | None:
        """Remove an item that has had its turn. Return the one whose turn it is now, if any."""
        items = self._groups.get(group)
        if not items or items[0] != item:
            return None
        items.popleft()
        self.size -= 1
        if not items:
            del self._groups[group]
            return None
        return items[0]

    def abandon(self, group: FifoGroup | None, item: Item) -> list[Item]:
        """Remove an item that did not finish. Remove and return those behind it too, in order."""
        items = self._groups.get(group)
        if not items or item not in items:
            return []
        behind = []
        while items[-1] != item:
            behind.append(items.pop())
        items.pop()
        self.size -= len(behind) + 1
        if not items:
            del self._groups[group]
        return behind[::-1]
