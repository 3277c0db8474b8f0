"""SQS events as Lambda passes them, for calling the handler in a test."""

import hashlib
import json
import os
import time
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from sqsjobs import connections, settings
from sqsjobs._util import clock
from sqsjobs.connections.base import BATCH, Message, SendEntry, full_name
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.job import Job

Event = dict[str, list[dict[str, Any]]]

_MOTO_ACCOUNT_ID = "123456789012"


class LambdaContext:
    """The `context` argument of the Lambda handler, for use in a test.

    Args:
        timeout: The seconds that the invocation may take, counted from now.

    Example:
        handler(lambda_event(SendInvoice(order_id=42)), LambdaContext(timeout=30))
    """

    def __init__(self, timeout: float = 900) -> None:
        self._deadline = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        """Return the milliseconds that are left until the timeout."""
        return int((self._deadline - time.monotonic()) * 1000)


def lambda_event(
    *items: Job | Mapping[str, Any] | str, queue: str | None = None, receives: int = 1
) -> Event:
    """Build the event with which Lambda would deliver these messages. Nothing is queued.

    Args:
        *items: One for each record: a job, or a message body as a dictionary or as text.
        queue: The queue that they come from. By default a job's own, or else `SQSJOBS_QUEUE`.
        receives: How often each message has been received, including this time.

    Raises:
        PayloadError: A job's fields cannot be put in a message.

    Example:
        reply = handler(lambda_event(SendInvoice(order_id=42)), LambdaContext())
        assert reply == {"batchItemFailures": []}
    """
    records = []
    now = clock.now()
    for item in items:
        if isinstance(item, Job):
            prepared = prepare(item, {"queue": queue, "delay": 0})
            source_queue = prepared.queue
            entry = send.entry_for(source_queue, prepared.envelope)
        else:
            source_queue = queue or settings.current().queue
            entry = SendEntry(item if isinstance(item, str) else json.dumps(item))
        message = Message(
            queue=source_queue,
            id=str(uuid4()),
            handle=str(uuid4()),
            body=entry.body,
            receives=receives,
            sent_at=now,
            received_at=now,
            group=entry.group,
        )
        records.append(_record(message, _made_up_arn(source_queue)))
    return {"Records": records}


def receive_lambda_event(queue: str | None = None, *, limit: int = BATCH, wait: int = 0) -> Event:
    """Receive messages from an SQS queue, as Lambda does, and return them as an event.

    The messages are hidden for 60 seconds. Unlike Lambda, this does not delete them afterwards.

    Args:
        queue: The queue's name, URL or ARN. The default is `SQSJOBS_QUEUE`.
        limit: The most messages to take, up to 10.
        wait: How many seconds to wait if there are none.

    Raises:
        QueueNotFound: The queue does not exist.

    Example:
        SendInvoice(order_id=42).dispatch()
        handler(receive_lambda_event(), LambdaContext())
    """
    connection = connections.get("sqs")
    queue = queue or settings.current().queue
    messages = connection.receive(queue, limit=limit, wait=wait, lease=60)
    if isinstance(connection, SqsConnection):
        arn = connection.attributes(queue)["QueueArn"]
    else:  # The fake has replaced SQS with queues in memory.
        arn = _made_up_arn(queue)
    return {"Records": [_record(message, arn) for message in messages]}


def _made_up_arn(queue: str) -> str:
    if queue.startswith("arn:"):
        return queue
    region = os.environ.get("AWS_DEFAULT_REGION", "us-east-1")
    return f"arn:aws:sqs:{region}:{_MOTO_ACCOUNT_ID}:{full_name(queue)}"


def _record(message: Message, arn: str) -> dict[str, Any]:
    attributes = {
        "ApproximateReceiveCount": str(message.receives),
        "SentTimestamp": str(int(message.sent_at * 1000)),
        "ApproximateFirstReceiveTimestamp": str(int(message.received_at * 1000)),
        "SenderId": _MOTO_ACCOUNT_ID,
    }
    return {
        "messageId": message.id,
        "receiptHandle": message.handle,
        "body": message.body,
        "md5OfBody": hashlib.md5(message.body.encode(), usedforsecurity=False).hexdigest(),
        "attributes": attributes | ({"MessageGroupId": message.group} if message.group else {}),
        "messageAttributes": {},
        "eventSource": "aws:sqs",
        "eventSourceARN": arn,
        "awsRegion": arn.split(":")[3],
    }
