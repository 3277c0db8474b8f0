"""Whether a scan that can receive nothing more has seen every message.

A message that another reader holds cannot be received, so empty polls do not settle the question.
There are two more sources of evidence:

- The store, if there is one. Each scan that holds messages keeps a record there. This is exact.
- The queue's counts. They also reveal other readers, such as AWS's console, but on SQS they may be
  a minute old. They may include messages that have since been deleted, and lack new ones.

A scan is called complete only if neither source suggests that a message was missed. A count that is
too high, with no sign of another reader, is the usual state just after a `forget`. It is also what
a reader who has only just begun looks like, so such a scan is unconfirmed rather than complete.
"""

from collections.abc import Collection
from contextlib import suppress
from enum import Enum, auto
from uuid import uuid4

from sqsjobs import stores
from sqsjobs.connections.base import Message, QueueInfo, full_name
from sqsjobs.errors import SqsJobsError
from sqsjobs.stores import keys

_NEEDED_FOR = "Noticing other scans"


class Coverage(Enum):
    """How much of a queue a scan saw."""

    COMPLETE = auto()
    UNCONFIRMED = auto()  # It saw all that could be received, but the queue counts more.
    HELD_ELSEWHERE = auto()  # Another reader is holding messages that it did not see.


def from_counts(
    held: Collection[Message], began_at: float, at_start: QueueInfo, now: QueueInfo
) -> Coverage:
    """Compare the messages that a scan holds with the queue's counts.

    Args:
        held: Every message that the scan has received.
        began_at: When the scan began.
        at_start: The counts from before its first receive.
        now: The counts from after its last receive.
    """
    if now.in_flight > len(held):
        return Coverage.HELD_ELSEWHERE

    # An unchanged count may not include this scan's messages yet. A message that we were the first
    # to receive cannot be one of those that were in flight before we began.
    received_before = sum(message.receives > 1 for message in held)
    if now.in_flight == at_start.in_flight and at_start.in_flight > received_before:
        return Coverage.HELD_ELSEWHERE

    # A job that failed during the scan must not make up for an older one that was missed.
    older = sum(message.sent_at <= began_at for message in held)
    counted = now.undelayed if older == len(held) else at_start.undelayed
    return Coverage.COMPLETE if older >= counted else Coverage.UNCONFIRMED


class ScanRecord:
    """One scan's record in the store, which tells other scans that it is holding messages.

    Failed jobs must be usable without a store, so its errors are ignored. The counts then decide.
    """

    def __init__(self, dead_letter_queue: str) -> None:
        self._partition = keys.scan_partition(full_name(dead_letter_queue))
        self._scan_id = str(uuid4())

    def write(self, lease: int) -> None:
        """Record that this scan holds messages for that many seconds more."""
        with suppress(SqsJobsError):
            stores.get(_NEEDED_FOR).put((self._partition, self._scan_id), {}, lease)

    def remove(self) -> None:
        """Record that this scan has released its messages."""
        with suppress(SqsJobsError):
            stores.get(_NEEDED_FOR).delete((self._partition, self._scan_id))

    def others_exist(self) -> bool:
        """Return whether another scan is known to hold messages of the same queue."""
        try:
            records = stores.get(_NEEDED_FOR).scan(self._partition)
            return any(scan_id != self._scan_id for scan_id, _ in records)
        except SqsJobsError:
            return False
