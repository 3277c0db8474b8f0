"""The `sqs` connection."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from sqsjobs import settings
from sqsjobs._util.backoff import backoff_pauses
from sqsjobs.aws import clients
from sqsjobs.aws.errors import QueueExists, Throttled, translated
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
from sqsjobs.errors import ConfigurationError, QueueNotFound, Unavailable

if TYPE_CHECKING:
    from sqsjobs.connections.async_connection import AsyncConnection

# A message keeps its age when SQS moves it to the dead-letter queue. The difference between these
# two leaves at least a week for the sweep of failed jobs to renew it.
RETENTION = 7 * DAY
DEAD_LETTER_RETENTION = 14 * DAY

# Without these, a FIFO queue allows 300 calls a second for each action. SQS requires both, so in
# this mode a deduplication id counts only within its message group.
HIGH_THROUGHPUT_FIFO = {
    "DeduplicationScope": "messageGroup",
    "FifoThroughputLimit": "perMessageGroupId",
}

LONG_POLL_READ_TIMEOUT_S = 30
THROTTLED_SEND_TIMEOUT_S = 15
# AWS says that a new queue can take a second to show, and a changed attribute a minute.
NEW_QUEUE_TIMEOUT_S = 15
NEW_ATTRIBUTE_TIMEOUT_S = 75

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
        # boto3 gives up after three attempts, and sooner when many calls are being throttled.
        # A burst of dispatches should slow down to the queue's rate rather than fail.
        for _ in _attempts_for(THROTTLED_SEND_TIMEOUT_S):
            try:
                return self._send_once(queue, entries)
            except Throttled as error:
                last_error = error
        raise Throttled(
            f"SQS throttled sends to {full_name(queue)} for {THROTTLED_SEND_TIMEOUT_S} seconds. "
            f"Send more slowly, or check the queue with `sqsjobs doctor`. {last_error}"
        )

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
        attributes = self._attributes_if_exists(queue)
        if attributes and attributes.get("RedrivePolicy"):
            return False
        # The dead-letter queue comes first, so that a new queue is never seen without one.
        redrive = {"RedrivePolicy": self._provision_dead_letters(queue)}
        if attributes is None:
            attributes = self._create(queue, _new_queue_attributes(queue, RETENTION) | redrive)
        if not attributes.get("RedrivePolicy"):
            self.call("SetQueueAttributes", queue, {"Attributes": redrive})
            self._wait_for_redrive_policy(queue)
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

    def _send_once(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        if len(entries) == 1:
            self.call("SendMessage", queue, sqs_requests.send(entries[0]))
            return {}
        reply = self.call("SendMessageBatch", queue, sqs_requests.send_batch(entries))
        return sqs_requests.read_refusals("SendMessage", queue, reply)

    def _attributes_if_exists(self, queue: str) -> dict[str, str] | None:
        try:
            return self.attributes(queue)
        except QueueNotFound:
            return None

    def _provision_dead_letters(self, queue: str) -> str:
        """Create a queue's dead-letter queue if it is missing, and return a redrive policy."""
        name = dead_letter_name(queue)
        attributes = self._attributes_if_exists(name)
        if attributes is None:
            attributes = self._create(name, _new_queue_attributes(name, DEAD_LETTER_RETENTION))
        return json.dumps(
            {"deadLetterTargetArn": attributes["QueueArn"], "maxReceiveCount": redrive_after(queue)}
        )

    def _create(self, queue: str, attributes: dict[str, str]) -> dict[str, str]:
        """Create a queue, wait until other processes can find it, and return its attributes."""
        # Someone else may have created it a moment ago, too recently for us to have seen it.
        with suppress(QueueExists):
            request = {"QueueName": full_name(queue), "Attributes": attributes}
            url = _call("CreateQueue", queue, request)["QueueUrl"]
            self._addresses[queue] = Address(url, _region(queue))
        for _ in _attempts_for(NEW_QUEUE_TIMEOUT_S):
            with suppress(QueueNotFound):
                _find_url(queue)
                return self.attributes(queue)
        raise QueueNotFound(
            f"The queue {full_name(queue)} was created, but cannot be found after "
            f"{NEW_QUEUE_TIMEOUT_S} seconds. Allow sqs:GetQueueUrl and sqs:GetQueueAttributes "
            "on it, and try again."
        )

    def _wait_for_redrive_policy(self, queue: str) -> None:
        for _ in _attempts_for(NEW_ATTRIBUTE_TIMEOUT_S):
            if self.attributes(queue).get("RedrivePolicy"):
                return
        raise Unavailable(
            f"The redrive policy of {full_name(queue)} was set, but does not show after "
            f"{NEW_ATTRIBUTE_TIMEOUT_S} seconds. Try again."
        )


def _new_queue_attributes(queue: str, retention: int) -> dict[str, str]:
    attributes = {
        "MaximumMessageSize": str(MAX_BYTES),
        "MessageRetentionPeriod": str(retention),
        "VisibilityTimeout": "60",
        "SqsManagedSseEnabled": "true",
    }
    if is_fifo(queue):
        attributes |= {"FifoQueue": "true", **HIGH_THROUGHPUT_FIFO}
    return attributes


def _attempts_for(seconds: float) -> Iterator[None]:
    """Yield at once, and then after each of a series of growing pauses until the time is up."""
    deadline = time.monotonic() + seconds
    pauses = backoff_pauses(first=0.05, longest=0.5)
    yield
    while time.monotonic() < deadline:
        time.sleep(next(pauses))
        yield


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
        raise QueueNotFound(
            f"{error} Check the name, the region and the permission, "
            f"or run: sqsjobs provision --queue {short_name(queue)}"
        ) from None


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
