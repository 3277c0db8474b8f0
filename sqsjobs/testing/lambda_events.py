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
from sqsjobs.connections.base import BATCH, Message, full_name
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.job import Job

Event = dict[str, list[dict[str, Any]]]


class LambdaContext:
    def __init__(self, timeout: float = 900) -> None:
        self._deadline = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.monotonic()) * 1000)


def lambda_event(
    *items: Job | Mapping[str, Any] | str, queue: str | None = None, receives: int = 1
) -> Event:
    """An event with a record for each job, or for each body as a dict or as text."""
    records, now = [], clock.now()
    for item in items:
        if isinstance(item, Job):
            prepared = prepare(item, {"queue": queue, "delay": 0})
            source, (body, _, group, _) = (
                prepared.queue,
                send.entry_for(prepared.queue, prepared.envelope),
            )
        else:
            source, group = queue or settings.current().queue, None
            body = item if isinstance(item, str) else json.dumps(item)
        message = Message(source, str(uuid4()), str(uuid4()), body, receives, now, now, group)
        records.append(_record(message, _made_up_arn(source)))
    return {"Records": records}


def receive_lambda_event(queue: str | None = None, *, limit: int = BATCH, wait: int = 0) -> Event:
    """Receive from an SQS queue (moto's, say), as Lambda's poller does. Deleting is left to you."""
    connection, queue = connections.get("sqs"), queue or settings.current().queue
    messages = connection.receive(queue, limit=limit, wait=wait, lease=60)
    real = isinstance(connection, SqsConnection) and connection.attributes(queue)["QueueArn"]
    arn = real or _made_up_arn(queue)
    return {"Records": [_record(message, arn) for message in messages]}


def _made_up_arn(queue: str) -> str:
    region = os.environ.get("AWS_DEFAULT_REGION", "us-east-1")
    arn = f"arn:aws:sqs:{region}:123456789012:{full_name(queue)}"  # moto's account
    return queue if queue.startswith("arn:") else arn


def _record(message: Message, arn: str) -> dict[str, Any]:
    attributes = {
        "ApproximateReceiveCount": str(message.receives),
        "SentTimestamp": str(int(message.sent_at * 1000)),
        "ApproximateFirstReceiveTimestamp": str(int(message.received_at * 1000)),
        "SenderId": "123456789012",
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
