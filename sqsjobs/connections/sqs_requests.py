"""Building SQS's requests and reading its replies, for the blocking and the async connection.

The requests lack `QueueUrl`, which the connection adds.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from sqsjobs._util import clock
from sqsjobs.aws import errors
from sqsjobs.connections.base import Message, Refusals, SendEntry, full_name

Json = dict[str, Any]

LONGEST_DELAY = 900

# What SQS accepts as a group id or a deduplication id: up to 128 ASCII characters, without spaces.
_VALID_ID = re.compile(r"[!-~]{1,128}")


def receive(limit: int, wait: int, lease: int) -> Json:
    """Build a `ReceiveMessage` request."""
    return {
        "MaxNumberOfMessages": limit,
        "WaitTimeSeconds": wait,
        "VisibilityTimeout": lease,
        "MessageSystemAttributeNames": ["All"],
    }


def send(entry: SendEntry) -> Json:
    """Build a `SendMessage` request."""
    request: Json = {"MessageBody": entry.body}
    if entry.delay > 0:
        request["DelaySeconds"] = min(math.ceil(entry.delay), LONGEST_DELAY)
    if entry.group:
        request["MessageGroupId"] = _valid_id(entry.group)
    if entry.deduplication_id:
        request["MessageDeduplicationId"] = _valid_id(entry.deduplication_id)
    return request


def send_batch(entries: Sequence[SendEntry]) -> Json:
    """Build a `SendMessageBatch` request."""
    return _batch(send(entry) for entry in entries)


def delete_batch(handles: Sequence[str]) -> Json:
    """Build a `DeleteMessageBatch` request."""
    return _batch({"ReceiptHandle": handle} for handle in handles)


def hide_batch(entries: Sequence[tuple[str, int]]) -> Json:
    """Build a `ChangeMessageVisibilityBatch` request."""
    return _batch(
        {"ReceiptHandle": handle, "VisibilityTimeout": seconds} for handle, seconds in entries
    )


def read_messages(queue: str, reply: Json) -> list[Message]:
    """Return the messages in the reply to `ReceiveMessage`."""
    now = clock.now()
    return [
        Message.of(
            queue, item["MessageId"], item["ReceiptHandle"], item["Body"], item["Attributes"], now
        )
        for item in reply.get("Messages", ())
    ]


def read_refusals(action: str, queue: str, reply: Json) -> Refusals:
    """Return the errors of the entries that failed in the reply to a batch call."""
    return {
        int(entry["Id"]): errors.from_code(
            f"sqs:{action}",
            full_name(queue),
            entry["Code"],
            entry.get("Message", ""),
            server_fault=not entry["SenderFault"],
        )
        for entry in reply.get("Failed", ())
    }


def _batch(entries: Iterable[Json]) -> Json:
    return {"Entries": [{"Id": str(index), **entry} for index, entry in enumerate(entries)]}


def _valid_id(text: str) -> str:
    """Return the text if SQS accepts it as an id, and otherwise its hash."""
    if _VALID_ID.fullmatch(text):
        return text
    return hashlib.sha256(text.encode()).hexdigest()
