"""Making a payload fit in a message.

As needed, a payload is compressed, then encrypted, and then moved to the bucket. If any of that is
done, the envelope has `packed` in place of `data`, with these keys:

- `zip` is "zlib" if the payload was compressed.
- `key` is the id of the key that encrypted it, if one did.
- `text` is the result in base64, or else `object` is the result's key in the bucket.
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
BILLED_BYTES = 65_536  # SQS bills one request for each 64 KiB of a message.
SMALLEST_QUEUE_LIMIT = 1024  # No queue can have a lower limit on the size of a message.
HEADROOM = 32_768  # A new message leaves this much room for a checkpoint and a failure.
_FITS_ANY_QUEUE = SMALLEST_QUEUE_LIMIT * 3 // 4  # This leaves a quarter of it as headroom.

# The queues whose settings these credentials may not read, so that each is asked only once.
_queues_denying_limits: Callable[[], set[str]] = once_per_configuration(set)


def pack(envelope: Envelope, connection: Connection, queue: str, encrypt: bool) -> Envelope:
    """Return a new job's envelope, made to fit its queue with room to grow.

    Raises:
        PayloadError: It cannot be made small enough.
    """
    size = len(envelope.dump())
    # With a bucket, even a small payload may have to move there to fit a queue with a low limit.
    pack_from = _FITS_ANY_QUEUE if connection.bucket() else BILLED_BYTES
    if not encrypt and size < pack_from:
        return envelope
    limit = _size_limit(connection, queue, size)
    return fit(envelope, connection, limit - min(HEADROOM, limit // 4), encrypt)


def fit(envelope: Envelope, connection: Connection, room: int, encrypt: bool = False) -> Envelope:
    """Return the envelope, packed so that it takes at most `room` bytes.

    A payload that fits already is still compressed if SQS would then bill fewer requests.

    Raises:
        PayloadError: It cannot be made small enough.
    """
    size = len(envelope.dump())
    if envelope.packed is None:
        content = to_json(envelope.data or {})
        packed = {}
        if len(content) > MAX_PAYLOAD:
            raise PayloadError(
                f"{envelope.job} carries {len(content):,} bytes, and the most is {MAX_PAYLOAD:,}. "
                "Put the data somewhere else and pass its key."
            )
        if size > room or (size > BILLED_BYTES and _is_compressible(content)):
            compressed = zlib.compress(content, 1)
            # Base64 adds a third, and the rest of the envelope takes about 512 bytes.
            compressed_size = len(compressed) * 4 // 3 + 512
            if size > room or _billed_requests(compressed_size) < _billed_requests(size):
                content = compressed
                packed["zip"] = "zlib"
        if encrypt:
            from sqsjobs.core.message import encryption

            packed["key"], content = encryption.encrypt(content, _associated_data(envelope))
        if packed:
            envelope = envelope.replace(
                data=None, packed=packed | {"text": b64encode(content).decode()}
            )
            size = len(envelope.dump())
    return envelope if size <= room else _move_to_bucket(envelope, connection, size, room)


def unpack(envelope: Envelope, connection: Connection) -> dict[str, Any]:
    """Return the job's fields as JSON values, however they were packed.

    Raises:
        UnreadableMessage: The payload is damaged, altered, too large or no longer in the bucket.
        ConfigurationError: This process lacks the bucket or the key that the payload needs.
    """
    packed = envelope.packed
    if not packed:
        return envelope.data or {}
    try:
        if "object" in packed:
            content = _fetch(packed["object"], connection)
        else:
            content = b64decode(packed["text"])
        if "key" in packed:
            from sqsjobs.core.message import encryption

            content = encryption.decrypt(packed["key"], content, _associated_data(envelope))
        if "zip" in packed:
            content = zlib.decompressobj().decompress(content, MAX_PAYLOAD + 1)
        if len(content) > MAX_PAYLOAD:
            raise UnreadableMessage(f"The payload unpacks to more than {MAX_PAYLOAD:,} bytes.")
        return dict(from_json(content).items())
    except (KeyError, ValueError, AttributeError, zlib.error):
        raise UnreadableMessage("The packed payload is damaged.") from None


def refit(envelope: Envelope, connection: Connection, queue: str) -> Envelope:
    """Prepare an envelope to be sent again: renew its bucket objects, and make it fit the queue.

    A message that another program sent may have no headroom, so a retry's counters can make it too
    large.

    Raises:
        PayloadError: It cannot be made small enough.
    """
    envelope = keep_objects(envelope, connection)
    size = len(envelope.dump())
    if size <= SMALLEST_QUEUE_LIMIT:
        return envelope
    room = connection.limits(queue).max_bytes
    return envelope if size <= room else fit(envelope, connection, room)


def keep_objects(envelope: Envelope, connection: Connection) -> Envelope:
    """Renew the envelope's bucket objects, so that they outlast a message that is sent now.

    Objects that were written or renewed in the last day are left as they are.
    """
    now = clock.now()
    if not envelope.objects or now - envelope.objects_at <= DAY:
        return envelope
    bucket = connection.bucket()
    if not bucket:
        return envelope
    for key in envelope.objects:
        bucket.touch(key)
    return envelope.replace(objects_at=now)


def _move_to_bucket(envelope: Envelope, connection: Connection, size: int, room: int) -> Envelope:
    packed = dict(envelope.packed or {})
    bucket = connection.bucket()
    if bucket and "text" in packed:
        key = str(uuid4())
        packed["object"] = key
        bucket.put(key, b64decode(packed.pop("text")))
        since = envelope.objects_at or clock.now()
        envelope = envelope.replace(
            packed=packed, objects=(*envelope.objects, key), objects_at=since
        )
        size = len(envelope.dump())
        if size <= room:
            return envelope
    raise PayloadError(
        f"{envelope.job} takes {size:,} bytes compressed, and its queue has room for {room:,}. "
        + ("Make it smaller." if bucket else "Set SQSJOBS_BUCKET and run: sqsjobs provision")
    )


def _fetch(key: str, connection: Connection) -> bytes:
    bucket = connection.bucket()
    if not bucket:
        raise ConfigurationError("The payload is in a bucket. Set SQSJOBS_BUCKET here too.")
    content = bucket.get(key, 2 * MAX_PAYLOAD)
    if content is None:
        raise UnreadableMessage(f"The payload's object, {key}, is not in the bucket.")
    return content


def _size_limit(connection: Connection, queue: str, size: int) -> int:
    """Return the size of the largest message that the queue takes.

    A producer may have permission only to send, and so cannot ask. A usual limit is then assumed:
    256 KiB if there is a bucket to take larger payloads, and otherwise the 1 MiB that SQS allows.
    """
    if queue not in _queues_denying_limits() and (size > BILLED_BYTES or connection.bucket()):
        try:
            return connection.limits(queue).max_bytes
        except AccessDenied:
            _queues_denying_limits().add(queue)
        except Unavailable:
            # The send will report the outage. A job that goes to the outbox is not affected by it.
            pass
    return MAX_BYTES // 4 if connection.bucket() else MAX_BYTES


def _is_compressible(content: bytes) -> bool:
    """Estimate from a sample whether compression saves more than base64 then adds."""
    sample = content[len(content) // 2 :][:4096]
    return len(zlib.compress(sample, 1)) < len(sample) * 0.7


def _billed_requests(size: int) -> int:
    return ceil(size / BILLED_BYTES)


def _associated_data(envelope: Envelope) -> bytes:
    """Return what ties an encrypted payload to its job, so that no other job can be given it."""
    return to_json([envelope.job, envelope.id])
