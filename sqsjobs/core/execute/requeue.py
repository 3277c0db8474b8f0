"""Putting a message back on its queue.

On a standard queue, a copy with the new counts and due time is sent and the original is deleted.
SQS's own receive count thus starts again, so waiting never gets a job dead-lettered. On a FIFO
queue the original stays and is hidden, as `fifo.py` explains.

Where a function takes a connection, None stands for the default one.
"""

from contextlib import suppress

from sqsjobs import connections
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message, is_fifo
from sqsjobs.core.dispatch.send import entry_for
from sqsjobs.core.execute import fifo
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.execute.settlement import (
    PAUSE_AFTER_ERROR_S,
    NextMessage,
    Settlement,
)
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import CannotWait, StoreError, Unavailable

LONGEST_POSTPONEMENT_S = 60


def until_due(message: Message, envelope: Envelope, connection: Connection | None) -> Settlement:
    """Have the message come again, as this envelope, at `envelope.due_at`.

    Raises:
        CannotWait: It is on a FIFO queue, and cannot wait there.
        PayloadError: The copy does not fit the queue.
    """
    if not is_fifo(message.queue):
        return send_copy(message, envelope, connection)
    try:
        return _hide_in_place(message, envelope, connection)
    except StoreError as error:
        # The job still waits as long as it should, but this run goes uncounted.
        log.warning("Job %s waits for the store. %s", envelope.id, error)
        seconds = fifo.seconds_to_hide(message, envelope.due_at)
        return Settlement(hide_for=max(seconds, PAUSE_AFTER_ERROR_S))


def for_follow_ups(
    message: Message, envelope: Envelope, saved: SavedOutcome, connection: Connection | None
) -> Settlement:
    """Have the message of a job that is over come again soon, for the rest of its follow-ups."""
    pause = min(2 ** min(saved.postponements, 10), LONGEST_POSTPONEMENT_S)
    saved = saved.replace(postponements=saved.postponements + 1)
    envelope = saved.put_in(envelope).replace(due_at=clock.now() + pause)
    if is_fifo(message.queue):
        # If the outcome cannot be stored, a copy carries it to the back of the group. That is
        # better than running the job again, and the job itself has run in its proper place.
        with suppress(CannotWait, StoreError):
            return _hide_in_place(message, envelope, connection)
    return send_copy(message, envelope, connection)


def _hide_in_place(
    message: Message, envelope: Envelope, connection: Connection | None
) -> Settlement:
    with suppress(Unavailable):  # The next wait is checked, and SQS's limits are far off.
        limits = (connection or connections.get()).limits(message.queue)
        fifo.check_can_wait(message, envelope.due_at, limits)
    fifo.store_progress(message, envelope)
    return Settlement(hide_for=fifo.seconds_to_hide(message, envelope.due_at))


def send_copy(message: Message, envelope: Envelope, connection: Connection | None) -> Settlement:
    """Have the message replaced by a new one that holds this envelope."""
    entry = entry_for(message.queue, envelope)
    if envelope.objects or len(entry.body) > packing.SMALLEST_QUEUE_LIMIT:
        # In an outage the copy goes as it is. It nearly always fits, and its objects have weeks.
        with suppress(Unavailable):
            envelope = packing.refit(envelope, connection or connections.get(), message.queue)
            entry = entry_for(message.queue, envelope)
    due_at = 0 if is_fifo(message.queue) else envelope.due_at
    return Settlement(
        NextMessage(message.queue, entry.body, entry.group, entry.deduplication_id, due_at)
    )
