"""The `sqs` connection."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from sqsjobs import clock, settings
from sqsjobs.connections import aws, sqs_marks
from sqsjobs.connections.base import (
    DAY,
    MAX_BYTES,
    Bucket,
    Connection,
    Message,
    Outgoing,
    QueueInfo,
    Refusals,
    dead_letter_name,
    full_name,
    is_fifo,
    redrive_after,
    short_name,
)
from sqsjobs.connections.s3 import S3Bucket
from sqsjobs.connections.urls import without_secrets
from sqsjobs.errors import ConfigurationError, QueueNotFound

if TYPE_CHECKING:
    from sqsjobs.connections.feed import Feed

Json = dict[str, Any]

LONGEST_DELAY = 900
# Redrive keeps a message's age, so the source's retention leaves a week for the sweep.
RETENTION, DEAD_LETTER_RETENTION = 7 * DAY, 14 * DAY

_REGION = re.compile(r"(?:^arn:[a-z-]+:sqs:|[./])([a-z]{2,4}(?:-[a-z]+)+-\d+)[.:]")
_TOKEN = re.compile(r"[!-~]{1,128}")


class Address(NamedTuple):
    url: str
    region: str | None


class SqsConnection(Connection):
    def __init__(self) -> None:
        super().__init__()
        self._addresses: dict[str, Address] = {}

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Refusals:
        if len(entries) == 1:
            self.call("SendMessage", queue, _send_entry(entries[0]))
            return {}
        reply = self.call("SendMessageBatch", queue, _batch(map(_send_entry, entries)))
        return refusals("SendMessage", queue, reply)

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        request = receive_request(limit, wait, lease)
        return messages(queue, self.call("ReceiveMessage", queue, request))

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        reply = self.call("DeleteMessageBatch", queue, delete_request(handles))
        return refusals("DeleteMessage", queue, reply)

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        reply = self.call("ChangeMessageVisibilityBatch", queue, hide_request(entries))
        return refusals("ChangeMessageVisibility", queue, reply)

    def describe(self, queue: str) -> QueueInfo:
        found = self.attributes(queue)
        redrive = json.loads(found.get("RedrivePolicy") or "{}")
        return QueueInfo(
            dead_letters=redrive.get("deadLetterTargetArn"),
            max_receives=int(redrive.get("maxReceiveCount", 1000)),
            max_bytes=int(found["MaximumMessageSize"]),
            retention=int(found["MessageRetentionPeriod"]),
            visible=int(found["ApproximateNumberOfMessages"]),
            in_flight=int(found["ApproximateNumberOfMessagesNotVisible"]),
            delayed=int(found["ApproximateNumberOfMessagesDelayed"]),
        )

    def provision(self, queue: str) -> bool:
        if len(full_name(dead_letter_name(queue))) > 80:
            raise ConfigurationError(
                f"{full_name(dead_letter_name(queue))} is over SQS's 80 characters. "
                "Shorten the queue's name or SQSJOBS_PREFIX."
            )
        if self._ensure(queue, RETENTION).get("RedrivePolicy"):
            return False
        dead_letters = self._ensure(dead_letter_name(queue), DEAD_LETTER_RETENTION)["QueueArn"]
        policy = {"deadLetterTargetArn": dead_letters, "maxReceiveCount": redrive_after(queue)}
        changes = {"RedrivePolicy": json.dumps(policy)}
        self.call("SetQueueAttributes", queue, {"Attributes": changes})
        return True

    def clear(self, queue: str) -> None:
        self.call("PurgeQueue", queue, {})

    def endpoint(self, queue: str) -> str:
        with _translated("SendMessage", queue):
            client = aws.client("sqs", _region(queue))
        return f"{without_secrets(client.meta.endpoint_url)} ({client.meta.region_name})"

    def mark(self, queue: str, app: str, packages: Sequence[str]) -> None:
        sqs_marks.write(self, queue, app, packages)

    def marks(self, app: str) -> dict[str, list[str]]:
        return sqs_marks.read(self, app)

    def bucket(self) -> Bucket | None:
        name = settings.current().bucket
        return S3Bucket(name) if name else None

    def feed(self) -> Feed:
        from sqsjobs.connections.sqs_feed import SqsFeed

        return SqsFeed(self)

    def attributes(self, queue: str) -> dict[str, str]:
        reply = self.call("GetQueueAttributes", queue, {"AttributeNames": ["All"]})
        return dict(reply["Attributes"])

    def address(self, queue: str) -> Address:
        if queue not in self._addresses:
            with _translated("GetQueueUrl", queue):
                self._addresses[queue] = Address(_url(queue), _region(queue))
        return self._addresses[queue]

    def call(self, action: str, queue: str, request: Json) -> Json:
        url, region = self.address(queue)
        with _translated(action, queue):
            # A poll that timed out on our side would live on in SQS and swallow messages.
            timeout = 30 if request.get("WaitTimeSeconds", 0) > 5 else 10
            client = aws.client("sqs", region, read_timeout=timeout)
            reply: Json = getattr(client, aws.method_name(action))(QueueUrl=url, **request)
        return reply

    def _ensure(self, queue: str, retention: int) -> dict[str, str]:
        try:
            return self.attributes(queue)
        except QueueNotFound:
            wanted = {
                "MaximumMessageSize": str(MAX_BYTES),
                "MessageRetentionPeriod": str(retention),
                "VisibilityTimeout": "60",
                "SqsManagedSseEnabled": "true",
            } | ({"FifoQueue": "true"} if is_fifo(queue) else {})
            with _translated("CreateQueue", queue):
                client = aws.client("sqs", _region(queue))
                client.create_queue(QueueName=full_name(queue), Attributes=wanted)
            return self.attributes(queue)


def receive_request(limit: int, wait: int, lease: int) -> Json:
    return {
        "MaxNumberOfMessages": limit,
        "WaitTimeSeconds": wait,
        "VisibilityTimeout": lease,
        "MessageSystemAttributeNames": ["All"],
    }


def delete_request(handles: Sequence[str]) -> Json:
    return _batch({"ReceiptHandle": handle} for handle in handles)


def hide_request(entries: Sequence[tuple[str, int]]) -> Json:
    return _batch({"ReceiptHandle": each, "VisibilityTimeout": time} for each, time in entries)


def messages(queue: str, reply: Json) -> list[Message]:
    now = clock.now()
    return [
        Message.of(
            queue, one["MessageId"], one["ReceiptHandle"], one["Body"], one["Attributes"], now
        )
        for one in reply.get("Messages", ())
    ]


def refusals(action: str, queue: str, reply: Json) -> Refusals:
    return {
        int(entry["Id"]): aws.refusal(
            f"sqs:{action}",
            full_name(queue),
            entry["Code"],
            entry.get("Message", ""),
            passing=not entry["SenderFault"],
        )
        for entry in reply.get("Failed", ())
    }


def _batch(entries: Iterator[Json]) -> Json:
    return {"Entries": [{"Id": str(index), **entry} for index, entry in enumerate(entries)]}


def _send_entry(outgoing: Outgoing) -> Json:
    entry: Json = {"MessageBody": outgoing.body}
    if outgoing.delay > 0:
        entry["DelaySeconds"] = min(math.ceil(outgoing.delay), LONGEST_DELAY)
    if outgoing.group:
        entry["MessageGroupId"] = _token(outgoing.group)
    if outgoing.deduplication_id:
        entry["MessageDeduplicationId"] = _token(outgoing.deduplication_id)
    return entry


def _token(text: str) -> str:
    """SQS takes up to 128 ASCII characters and no spaces, so other text goes as its hash."""
    return text if _TOKEN.fullmatch(text) else hashlib.sha256(text.encode()).hexdigest()


def _region(queue: str) -> str | None:
    # Not in a URL's last part: `my-queue-1.fifo` looks like a region.
    found = _REGION.search(queue.rpartition("/")[0] or queue) if ":" in queue else None
    return found[1] if found else None


def _url(queue: str) -> str:
    if "://" in queue:
        return queue
    client = aws.client("sqs", _region(queue))
    if queue.startswith("arn:"):
        account, name = queue.split(":")[-2:]
        return f"{client.meta.endpoint_url.rstrip('/')}/{account}/{name}"
    return str(client.get_queue_url(QueueName=full_name(queue))["QueueUrl"])


@contextmanager
def _translated(action: str, queue: str) -> Iterator[None]:
    try:
        with aws.translated(f"sqs:{action.removesuffix('Batch')}", full_name(queue)):
            yield
    except QueueNotFound as error:
        fix = f"Check the name and region, or run: sqsjobs provision --queue {short_name(queue)}"
        raise QueueNotFound(f"{error} {fix}") from None
