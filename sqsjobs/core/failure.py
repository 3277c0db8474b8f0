"""Writing a failed job to the dead-letter queue, with why it failed."""

import traceback
from contextlib import suppress
from uuid import uuid4

from pydantic_core import to_json

from sqsjobs import clock
from sqsjobs.connections.base import Connection, Message, Outgoing, is_fifo
from sqsjobs.connections.batches import insist
from sqsjobs.core import packing
from sqsjobs.envelope import Envelope, Failure
from sqsjobs.errors import PayloadError

LONGEST_TEXT, LONGEST_TRACEBACK = 2000, 12_000  # in bytes once escaped; together under HEADROOM / 2
_OURS = "sqsjobs.", "importlib", "_frozen_importlib"


def record(
    message: Message, envelope: Envelope, error: BaseException, connection: Connection
) -> None:
    dead_letters = connection.dead_letters(message.queue)
    room = connection.limits(message.queue).max_bytes
    if len(message.body) > packing.BILLED_BYTES // 2:
        room = connection.limits(dead_letters).max_bytes
    envelope = packing.keep_objects(envelope, connection)
    entry = dead_letter(dead_letters, _body(message, envelope, error, connection, room))
    for refusal in insist(connection.send, dead_letters, [entry]).values():
        raise refusal


def dead_letter(dead_letters: str, body: str) -> Outgoing:
    # A group of its own: of each FIFO group, a scan can see only the first ten.
    token = str(uuid4()) if is_fifo(dead_letters) else None
    return Outgoing(body, 0, token, token)


def _body(
    message: Message, envelope: Envelope, error: BaseException, connection: Connection, room: int
) -> str:
    """With as much of the error as fits. A message from elsewhere may have left no room at all."""
    for share in (1, 0.1, 0.02):
        failure = Failure(
            type=type(error).__name__,
            text=_shorten(_text(error), int(LONGEST_TEXT * max(share, 0.1))),
            traceback=_shorten(format_traceback(error), int(LONGEST_TRACEBACK * share)),
            attempts=envelope.failures + 1,
            at=clock.now(),
            queue=message.queue,
        )
        failed = envelope.but(failure=failure)
        if len(body := failed.dump()) <= room:
            return body
        with suppress(PayloadError):
            return packing.fit(failed, connection, room).dump()
    return message.body


def format_traceback(error: BaseException) -> str:
    """From the user's own code down: the core's frames would only be noise."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(_OURS):
        trace = trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace))


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ raised)"


def _shorten(text: str, size: int) -> str:
    """Its start and, mostly, its end, in `size` bytes of escaped JSON."""
    text = text.encode(errors="backslashreplace").decode()
    keep = min(len(text), size)
    while True:
        cut = f"{text[: keep // 4]}\n[...]\n{text[len(text) - keep * 3 // 4 :]}"
        shortened = text if keep == len(text) else cut
        if len(to_json(shortened, ensure_ascii=True)) <= size:
            return shortened
        keep = keep * 3 // 4
