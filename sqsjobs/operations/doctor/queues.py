"""The faults of a queue and its dead-letter queue."""

import json
from collections.abc import Iterator

from sqsjobs._util.durations import show
from sqsjobs.connections.base import (
    DAY,
    MAX_BYTES,
    Connection,
    QueueInfo,
    full_name,
    is_fifo,
    redrive_after,
)
from sqsjobs.connections.sqs import DEAD_LETTER_RETENTION, RETENTION, SqsConnection
from sqsjobs.core.execute import fifo
from sqsjobs.errors import QueueNotFound
from sqsjobs.operations.doctor.findings import Fault, aws_command_fix

LEAST_RECEIVES = 5  # This is AWS's advice for a queue that feeds Lambda.
LEAST_RETENTION = 4 * DAY  # This is SQS's default, and it covers a long weekend.


def queue_faults(connection: Connection, queue: str) -> Iterator[Fault]:
    """Yield the faults in the settings of a queue and of its dead-letter queue."""
    info = connection.describe(queue)
    if not isinstance(connection, SqsConnection):
        return  # Other connections have no settings to check, so it is enough that it answered.
    if info.retention < LEAST_RETENTION:
        yield Fault(
            f"Its retention is {show(info.retention)}. A job that waits longer is deleted.",
            set_attributes_fix(connection, queue, MessageRetentionPeriod=RETENTION),
        )
    if info.max_bytes < MAX_BYTES:
        yield Fault(
            f"Its maximum message size is {info.max_bytes:,} bytes, so larger jobs do not fit.",
            set_attributes_fix(connection, queue, MaximumMessageSize=MAX_BYTES),
        )
    dead_letters = connection.dead_letters(queue)
    if info.max_receives < (fifo.LEAST_MAX_RECEIVES if is_fifo(queue) else LEAST_RECEIVES):
        policy = {"deadLetterTargetArn": dead_letters, "maxReceiveCount": redrive_after(queue)}
        yield Fault(
            f"Its maxReceiveCount is {info.max_receives}. Throttling, deploys and waits on FIFO "
            "all count as receives, so jobs would be dead-lettered without having failed.",
            set_attributes_fix(connection, queue, RedrivePolicy=json.dumps(policy)),
        )
    yield from _dead_letter_faults(connection, dead_letters, info)


def set_attributes_fix(connection: SqsConnection, queue: str, **attributes: object) -> str:
    """Return a fix that gives the command to set these attributes of a queue."""
    url, region = connection.address(queue)
    changes = {name: str(value) for name, value in attributes.items()}
    return aws_command_fix("sqs set-queue-attributes", region, queue_url=url, attributes=changes)


def _dead_letter_faults(
    connection: SqsConnection, queue: str, source: QueueInfo
) -> Iterator[Fault]:
    subject = f"Its dead-letter queue, {full_name(queue)},"
    try:
        info = connection.describe(queue)
    except QueueNotFound:
        wanted = {"MessageRetentionPeriod": str(DEAD_LETTER_RETENTION)}
        wanted |= {"FifoQueue": "true"} if is_fifo(queue) else {}
        region = connection.address(queue).region
        yield Fault(
            f"{subject} does not exist, so failed jobs have nowhere to go.",
            aws_command_fix(
                "sqs create-queue", region, queue_name=full_name(queue), attributes=wanted
            ),
        )
        return
    if info.retention < DEAD_LETTER_RETENTION:
        yield Fault(
            f"{subject} has a retention of {show(info.retention)}, "
            "so failed jobs can expire between sweeps.",
            set_attributes_fix(connection, queue, MessageRetentionPeriod=DEAD_LETTER_RETENTION),
        )
    if info.max_bytes < source.max_bytes:
        yield Fault(
            f"{subject} has a maximum message size of {info.max_bytes:,} bytes, "
            "so a large job's failure does not fit.",
            set_attributes_fix(connection, queue, MaximumMessageSize=MAX_BYTES),
        )
    if info.dead_letters:
        yield Fault(
            f"{subject} has a redrive policy of its own, "
            "so listing failed jobs would move them away.",
            set_attributes_fix(connection, queue, RedrivePolicy=""),
        )
