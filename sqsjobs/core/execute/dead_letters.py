"""Writing a failed job to the dead-letter queue, with why it failed."""

from contextlib import suppress
from uuid import uuid4

from sqsjobs._util import clock, tracebacks
from sqsjobs.connections.base import Connection, Message, SendEntry, is_fifo
from sqsjobs.connections.batch_calls import send_one
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope, Failure
from sqsjobs.errors import PayloadError

LONGEST_TEXT = 2000  # with the traceback, under half of packing.HEADROOM


def record(
    message: Message, envelope: Envelope, error: BaseException, connection: Connection
) -> None:
    dead_letters = connection.dead_letters(message.queue)
    room = connection.limits(message.queue).max_bytes  # the usual record needs no other look-up
    if len(message.body) > packing.BILLED_BYTES // 2:
        room = connection.limits(dead_letters).max_bytes
    envelope = packing.keep_objects(envelope, connection)
    body = _body(message, envelope, error, connection, room)
    send_one(connection, dead_letters, dead_letter(dead_letters, body))


def dead_letter(dead_letters: str, body: str) -> SendEntry:
    # A group of its own: of each FIFO group, a scan can see only the first ten.
    token = str(uuid4()) if is_fifo(dead_letters) else None
    return SendEntry(body, 0, token, token)


def _body(
    message: Message, envelope: Envelope, error: BaseException, connection: Connection, room: int
) -> str:
    """With as much of the error as fits. A message from elsewhere may have left no room at all."""
    for share in (1, 0.1, 0.02):
        failure = Failure(
            type=type(error).__name__,
            text=tracebacks.format_text(error, int(LONGEST_TEXT * max(share, 0.1))),
            traceback=tracebacks.format_traceback(error, int(tracebacks.LONGEST * share)),
            attempts=envelope.failures + 1,
            at=clock.now(),
            queue=message.queue,
        )
        failed = envelope.replace(failure=failure)
        if len(body := failed.dump()) <= room:
            return body
        with suppress(PayloadError):
            return packing.fit(failed, connection, room).dump()
    return message.body
