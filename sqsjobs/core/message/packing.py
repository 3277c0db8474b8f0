"""Fitting a payload into a message: compressed, encrypted or moved to the bucket, in that order.

`packed` says which were done: `{"zip": "zlib", "key": KEY ID, "text": BASE64 | "object": KEY}`.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from math import ceil
from typing import Any
from uuid import uuid4

from pydantic_core import from_json, to_json

from sqsjobs._util import clock
from sqsjobs._util.process_cache import once_per_configuration
from sqsjobs.connections.base import DAY, MAX_BYTES, Connection
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import (
    AccessDenied,
    ConfigurationError,
    PayloadError,
    Unavailable,
    UnreadableMessage,
)

MAX_PAYLOAD = 64 * MAX_BYTES
BILLED_BYTES = 65_536  # SQS bills a request for each of these
SMALLEST_QUEUE_LIMIT = 1024  # every queue takes this much
HEADROOM = 32_768  # left at dispatch for a checkpoint and a failure

_limit_denied: Callable[[], set[str]] = once_per_configuration(set)  # by queue


def pack(envelope: Envelope, connection: Connection, queue: str, encrypt: bool) -> Envelope:
    """A new job's envelope, made to fit its queue with room to spare."""
    size = len(envelope.dump())
    if not encrypt and size < (768 if connection.bucket() else BILLED_BYTES):
        return envelope
    limit = _limit(connection, queue, size)
    return fit(envelope, connection, limit - min(HEADROOM, limit // 4), encrypt)


def fit(envelope: Envelope, connection: Connection, room: int, encrypt: bool = False) -> Envelope:
    """The envelope in at most `room` bytes. Raises PayloadError if that cannot be done."""
    size = len(envelope.dump())
    if envelope.packed is None:
        content, how = to_json(envelope.data or {}), {}
        if len(content) > MAX_PAYLOAD:
            raise PayloadError(
                f"{envelope.job} carries {len(content):,} bytes, and the most is {MAX_PAYLOAD:,}. "
                "Put the data somewhere else and pass its key."
            )
        if size > room or (size > BILLED_BYTES and _is_compressible(content)):
            zipped = zlib.compress(content, 1)
            if size > room or _requests(len(zipped) * 4 // 3 + 512) < _requests(size):
                content, how = zipped, {"zip": "zlib"}
        if encrypt:
            from sqsjobs.core.message import encryption

            how["key"], content = encryption.seal(content, _identity(envelope))
        if how:
            envelope = envelope.replace(
                data=None, packed=how | {"text": b64encode(content).decode()}
            )
            size = len(envelope.dump())
    return envelope if size <= room else _offload(envelope, connection, size, room)


def unpack(envelope: Envelope, connection: Connection) -> dict[str, Any]:
    """The payload. Raises UnreadableMessage if it is damaged, altered, too large or gone."""
    if not (how := envelope.packed):
        return envelope.data or {}
    try:
        content = _fetch(how["object"], connection) if "object" in how else b64decode(how["text"])
        if "key" in how:
            from sqsjobs.core.message import encryption

            content = encryption.unseal(how["key"], content, _identity(envelope))
        if "zip" in how:
            content = zlib.decompressobj().decompress(content, MAX_PAYLOAD + 1)
        if len(content) > MAX_PAYLOAD:
            raise UnreadableMessage(f"The payload unpacks to more than {MAX_PAYLOAD:,} bytes.")
        return dict(from_json(content).items())
    except (KeyError, ValueError, AttributeError, zlib.error):
        raise UnreadableMessage("The packed payload is damaged.") from None


def refit(envelope: Envelope, connection: Connection, queue: str) -> Envelope:
    """For a re-send: its objects kept, and made to fit. One from elsewhere has no room to grow."""
    envelope = keep_objects(envelope, connection)
    size = len(envelope.dump())
    if size > SMALLEST_QUEUE_LIMIT and size > (room := connection.limits(queue).max_bytes):
        return fit(envelope, connection, room)
    return envelope


def keep_objects(envelope: Envelope, connection: Connection) -> Envelope:
    """Before a re-send: see that the objects it points at will outlive the new message."""
    now = clock.now()
    if envelope.objects and now - envelope.objects_at > DAY and (bucket := connection.bucket()):
        for key in envelope.objects:
            bucket.touch(key)
        return envelope.replace(objects_at=now)
    return envelope


def _offload(envelope: Envelope, connection: Connection, size: int, room: int) -> Envelope:
    how, bucket = dict(envelope.packed or {}), connection.bucket()
    if bucket and "text" in how:
        key = how["object"] = str(uuid4())
        bucket.put(key, b64decode(how.pop("text")))
        since = envelope.objects_at or clock.now()
        envelope = envelope.replace(packed=how, objects=(*envelope.objects, key), objects_at=since)
        if (size := len(envelope.dump())) <= room:
            return envelope
    raise PayloadError(
        f"{envelope.job} takes {size:,} bytes compressed, and its queue has room for {room:,}. "
        + ("Make it smaller." if bucket else "Set SQSJOBS_BUCKET and run: sqsjobs provision")
    )


def _fetch(key: str, connection: Connection) -> bytes:
    if not (bucket := connection.bucket()):
        raise ConfigurationError("The payload is in a bucket. Set SQSJOBS_BUCKET here too.")
    if (content := bucket.get(key, 2 * MAX_PAYLOAD)) is None:
        raise UnreadableMessage(f"The payload's object, {key}, is not in the bucket.")
    return content


def _limit(connection: Connection, queue: str, size: int) -> int:
    # A producer may be allowed nothing but to send. It then assumes a common limit.
    if queue not in _limit_denied() and (size > BILLED_BYTES or connection.bucket()):
        try:
            return connection.limits(queue).max_bytes
        except AccessDenied:
            _limit_denied().add(queue)
        except Unavailable:  # the send will say so, unless it goes by the outbox
            pass
    return MAX_BYTES // 4 if connection.bucket() else MAX_BYTES


def _is_compressible(content: bytes) -> bool:
    """Going by a sample, whether it would shrink by more than base64 then adds."""
    sample = content[len(content) // 2 :][:4096]
    return len(zlib.compress(sample, 1)) < len(sample) * 0.7


def _requests(size: int) -> int:
    return ceil(size / BILLED_BYTES)


def _identity(envelope: Envelope) -> bytes:
    """Sealed in with the payload, so that it cannot be moved to another job."""
    return to_json([envelope.job, envelope.id])
