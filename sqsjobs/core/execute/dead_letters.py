"""Making the record of a failed job, which is its message with the reason for the failure added."""

from contextlib import suppress
from uuid import uuid4

from sqsjobs._util import clock, tracebacks
from sqsjobs.connections.base import Connection, Message, SendEntry, is_fifo
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.settlement import NextMessage
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope, Failure
from sqsjobs.errors import PayloadError

# With the longest traceback, this takes under half of the room that a dispatch leaves free.
MAX_TEXT_BYTES = 2000


def describe_failure(delivery: Delivery, error: BaseException) -> Failure:
    """Return the error as it is stored."""
    return Failure(
        type=type(error).__name__,
        text=tracebacks.format_text(error, MAX_TEXT_BYTES),
        traceback=tracebacks.format_traceback(error),
        attempts=delivery.attempts,
        at=clock.now(),
        queue=delivery.message.queue,
    )


def failure_record(
    message: Message, envelope: Envelope, failure: Failure, connection: Connection
) -> NextMessage:
    """Return the message for the dead-letter queue. Finding that queue may take a call to SQS."""
    queue = connection.dead_letters(message.queue)
    # A small record fits any queue, and the source queue's limit is known without another call.
    is_large = len(message.body) > packing.BILLED_BYTES // 2
    room = connection.limits(queue if is_large else message.queue).max_bytes
    envelope = packing.keep_objects(envelope, connection)
    entry = dead_letter(queue, _fitted_body(envelope, failure, connection, room) or message.body)
    return NextMessage(
        queue, entry.body, entry.group, entry.deduplication_id, is_failure_record=True
    )


def dead_letter(dead_letter_queue: str, body: str) -> SendEntry:
    """Return the entry that puts this body on a dead-letter queue."""
    # Each record gets a FIFO group of its own, since a scan sees only the first ten of a group.
    token = str(uuid4()) if is_fifo(dead_letter_queue) else None
    return SendEntry(body, 0, token, token)


def _fitted_body(
    envelope: Envelope, failure: Failure, connection: Connection, room: int
) -> str | None:
    """Add as much of the failure as fits. Another service's message may have left no room."""
    for share in (1, 0.1, 0.02):
        shortened = {
            "text": tracebacks.shorten(failure.text, int(MAX_TEXT_BYTES * max(share, 0.1))),
            "traceback": tracebacks.shorten(failure.traceback, int(tracebacks.MAX_BYTES * share)),
        }
        failed = envelope.replace(failure=failure.model_copy(update=shortened))
        body = failed.dump()
        if len(body) <= room:
            return body
        with suppress(PayloadError):
            return packing.fit(failed, connection, room).dump()
    return None
