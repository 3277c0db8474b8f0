"""What the core asks a runtime's completer to do with a message, once its delivery has ended."""

from typing import NamedTuple

from sqsjobs._util import clock
from sqsjobs.connections.base import SendEntry

PAUSE_AFTER_ERROR_S = 10


class NextMessage(NamedTuple):
    """A job's next state: a copy for its own queue, or a record for the dead-letter queue."""

    queue: str
    body: str
    group: str | None
    deduplication_id: str | None
    due_at: float = 0
    is_failure_record: bool = False

    def entry(self) -> SendEntry:
        """Return the entry to send, with the delay that is left now."""
        delay = max(self.due_at - clock.now(), 0)
        return SendEntry(self.body, delay, self.group, self.deduplication_id)


class Settlement(NamedTuple):
    """First send `send`, if there is one. Only then delete the original message, or hide it.

    That order is why no job is lost: whenever a process dies, the old state or the new one is on a
    queue.
    """

    send: NextMessage | None = None
    hide_for: int | None = None  # In seconds. None means that the original is to be deleted.
    error: str = ""  # What went wrong that an operator should hear of.
    is_fatal: bool = False  # The error will meet other jobs too, so a worker should stop.


DELETE = Settlement()
MAKE_VISIBLE = Settlement(hide_for=0)


def leave_on_queue(error: object, *, is_fatal: bool = False) -> Settlement:
    """Return the settlement for when no next state can be stored. The message comes again."""
    return Settlement(hide_for=PAUSE_AFTER_ERROR_S, error=str(error), is_fatal=is_fatal)
