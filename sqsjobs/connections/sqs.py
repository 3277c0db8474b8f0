"""The `sqs` connection."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sqsjobs import settings
from sqsjobs.aws import clients
from sqsjobs.aws.errors import translated
from sqsjobs.aws.s3 import S3Bucket
from sqsjobs.connections import sqs_marks, sqs_requests
from sqsjobs.connections.base import (
    DAY,
    MAX_BYTES,
    Bucket,
    Connection,
    Message,
    QueueInfo,
    Refusals,
    SendEntry,
    dead_letter_name,
    full_name,
    is_fifo,
    redrive_after,
    short_name,
)
from sqsjobs.connections.sqs_requests import Json
from sqsjobs.connections.urls import without_secrets
from sqsjobs.errors import ConfigurationError, QueueNotFound

if TYPE_CHECKING:
    from sqsjobs.connections.async_connection import AsyncConnection

# A message keeps its age when SQS moves it to the dead-letter queue. The difference between these
# two leaves at least a week for the sweep of failed jobs to renew it.
RETENTION = 7 * DAY
DEAD_LETTER_RETENTION = 14 * DAY

LONG_POLL_READ_TIMEOUT_S = 30

_REGION = re.compile(r"(?:^arn:[a-z-]+:sqs:|[./])([a-z]{2,4}(?:-[a-z]+)+-\d+)[.:]")


class Address(NamedTuple):
    """Where a queue is."""

    url: str
    region: str | None  # None means the configured region.


class SqsConnection(Connection):
    """Queues on Amazon SQS, through boto3. A queue is given by its name, URL or ARN."""

    def __init__(self) -> None:
        super().__init__()
        self._addresses: dict[str, Address] = {}

    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        if len(entries) == 1:
            self.call("SendMessage", queue, sqs_requests.send(entries[0]))
            return {}
        reply = self.call("SendMessageBatch", queue, sqs_requests.send_batch(entries))
        return sqs_requests.read_refusals("SendMessage", queue, reply)

    def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        reply = self.call("ReceiveMessage", queue, sqs_requests.receive(limit, wait, lease))
        return sqs_requests.read_messages(queue, reply)

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        reply = self.call("DeleteMessageBatch", queue, sqs_requests.delete_batch(handles))
        return sqs_requests.read_refusals("DeleteMessage", queue, reply)

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        reply = self.call("ChangeMessageVisibilityBatch", queue, sqs_requests.hide_batch(entries))
        return sqs_requests.read_refusals("ChangeMessageVisibility", queue, reply)

    def describe(self, queue: str) -> QueueInfo:
        attributes = self.attributes(queue)
        redrive = json.loads(attributes.get("RedrivePolicy") or "{}")
        return QueueInfo(
            dead_letters=redrive.get("deadLetterTargetArn"),
            max_receives=int(redrive.get("maxReceiveCount", 1000)),
            max_bytes=int(attributes["MaximumMessageSize"]),
            retention=int(attributes["MessageRetentionPeriod"]),
            visible=int(attributes["ApproximateNumberOfMessages"]),
            in_flight=int(attributes["ApproximateNumberOfMessagesNotVisible"]),
            delayed=int(attributes["ApproximateNumberOfMessagesDelayed"]),
        )

    def provision(self, queue: str) -> bool:
        if len(full_name(dead_letter_name(queue))) > 80:
            raise ConfigurationError(
                f"{full_name(dead_letter_name(queue))} is over SQS's 80 characters. "
                "Shorten the queue's name or SQSJOBS_PREFIX."
            )
        if self._create_if_missing(queue, RETENTION).get("RedrivePolicy"):
            return False
        dead_letters = self._create_if_missing(dead_letter_name(queue), DEAD_LETTER_RETENTION)
        policy = {
            "deadLetterTargetArn": dead_letters["QueueArn"],
            "maxReceiveCount": redrive_after(queue),
        }
        changes = {"RedrivePolicy": json.dumps(policy)}
        self.call("SetQueueAttributes", queue, {"Attributes": changes})
        return True

    def clear(self, queue: str) -> None:
        self.call("PurgeQueue", queue, {})

    def endpoint(self, queue: str) -> str:
        with translated("sqs:SendMessage", full_name(queue)):
            client = clients.client("sqs", _region(queue))
        return f"{without_secrets(client.meta.endpoint_url)} ({client.meta.region_name})"

    def mark(self, queue: str, app: str, packages: Sequence[str]) -> None:
        sqs_marks.write(self, queue, app, packages)

    def marks(self, app: str) -> dict[str, list[str]]:
        return sqs_marks.read(self, app)

    def bucket(self) -> Bucket | None:
        name = settings.current().bucket
        return S3Bucket(name) if name else None

    def open_async(self) -> AsyncConnection:
        # Only a worker needs this, and aiohttp is slow to import.
        from sqsjobs.connections.sqs_async import AsyncSqsConnection

        return AsyncSqsConnection(self)

    def attributes(self, queue: str) -> dict[str, str]:
        """Return all of a queue's attributes, under SQS's names for them."""
        reply = self.call("GetQueueAttributes", queue, {"AttributeNames": ["All"]})
        return dict(reply["Attributes"])

    def address(self, queue: str) -> Address:
        """Return a queue's URL and region. For a name, SQS is asked the first time."""
        if queue not in self._addresses:
            self._addresses[queue] = Address(_find_url(queue), _region(queue))
        return self._addresses[queue]

    def call(self, action: str, queue: str, request: Json) -> Json:
        """Make any SQS call on a queue, and return the reply.

        Args:
            action: The API's name for the call, such as `PurgeQueue`.
            queue: The queue's name, URL or ARN.
            request: The call's parameters, without `QueueUrl`.

        Raises:
            ServiceError: SQS refused the call or did not answer.
        """
        return _call(action, queue, {"QueueUrl": self.address(queue).url, **request})

    def _create_if_missing(self, queue: str, retention: int) -> dict[str, str]:
        """Return the queue's attributes, after creating it if necessary."""
        try:
            return self.attributes(queue)
        except QueueNotFound:
            attributes = {
                "MaximumMessageSize": str(MAX_BYTES),
                "MessageRetentionPeriod": str(retention),
                "VisibilityTimeout": "60",
                "SqsManagedSseEnabled": "true",
            }
            if is_fifo(queue):
                attributes["FifoQueue"] = "true"
            _call("CreateQueue", queue, {"QueueName": full_name(queue), "Attributes": attributes})
            return self.attributes(queue)


def _call(action: str, queue: str, request: Json) -> Json:
    # A poll that timed out on our side would stay open in SQS, and take messages that nobody gets.
    is_long_poll = request.get("WaitTimeSeconds", 0) > 5
    try:
        return clients.call(
            "sqs",
            action,
            request,
            resource=full_name(queue),
            region=_region(queue),
            read_timeout=LONG_POLL_READ_TIMEOUT_S if is_long_poll else clients.READ_TIMEOUT_S,
        )
    except QueueNotFound as error:
        fix = f"Check the name and region, or run: sqsjobs provision --queue {short_name(queue)}"
        raise QueueNotFound(f"{error} {fix}") from None


def _region(queue: str) -> str | None:
    """Return the region that a queue's URL or ARN names, if any."""
    if ":" not in queue:
        return None
    # The last part of a URL is left out, because a name like `my-queue-1.fifo` looks like a region.
    match = _REGION.search(queue.rpartition("/")[0] or queue)
    return match[1] if match else None


def _find_url(queue: str) -> str:
    if "://" in queue:
        return queue
    if queue.startswith("arn:"):
        account, name = queue.split(":")[-2:]
        with translated("sqs:GetQueueUrl", name):
            endpoint = clients.client("sqs", _region(queue)).meta.endpoint_url
        return f"{endpoint.rstrip('/')}/{account}/{name}"
    return str(_call("GetQueueUrl", queue, {"QueueName": full_name(queue)})["QueueUrl"])
