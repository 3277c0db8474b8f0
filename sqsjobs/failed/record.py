"""One failed job, read from a message on a dead-letter queue."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqsjobs.connections.base import Connection, Message, full_name, short_name
from sqsjobs.connections.sender import OutgoingMessage
from sqsjobs.core.dispatch import send
from sqsjobs.core.execute.decode import open_envelope, wrap_unreadable
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import UNREADABLE, Envelope, Failure
from sqsjobs.errors import UnreadableMessage
from sqsjobs.failed import masking


@dataclass(eq=False)
class FailedJob:
    """One failure of a job, as `sqsjobs.failed.find` returns it.

    Attributes:
        key: Identifies this failure, since one job `id` can have several. It is the same in every
            scan, and after the sweep has renewed the record.
        expires_at: When SQS will delete the record, unless the sweep renews it first.
        envelope: The job's message.
        failure: The stored error. If SQS moved the message here itself, its type is "Redriven".
        connection: The connection on which it was found.
        copies: The messages that hold this failure, without their bodies. SQS can duplicate one.
        sources: The app's queues that share its dead-letter queue, as far as the scan knew.

    Example:
        for job in sqsjobs.failed.find(error=TimeoutError):
            print(job.key, job.id, job.error, job.masked_data())
    """

    key: str
    envelope: Envelope = field(repr=False)
    failure: Failure = field(repr=False)
    connection: Connection = field(repr=False)
    expires_at: datetime = field(repr=False)
    copies: list[Message] = field(repr=False)
    sources: list[str] = field(repr=False)

    def __repr__(self) -> str:
        return f"<FailedJob {self.job} {self.id}: {self.failure.type}>"

    @property
    def id(self) -> str:
        """The id that the job was given at dispatch."""
        return self.envelope.id

    @property
    def job(self) -> str:
        """The name of the job's class, with its module."""
        return self.envelope.job

    @property
    def queue(self) -> str:
        """The queue on which it failed, without the prefix."""
        return short_name(self.failure.queue)

    @property
    def group(self) -> str | None:
        """Its FIFO group or tenant, if it has one."""
        return self.envelope.group

    @property
    def batch(self) -> str | None:
        """The id of its batch, if it has one."""
        state = (self.envelope.uses or {}).get("batch")
        return state.get("id") if isinstance(state, dict) else None

    @property
    def error(self) -> str:
        """The error's type and message, like `ValueError: no such order`."""
        return f"{self.failure.type}: {self.failure.text}".removesuffix(": ")

    @property
    def traceback(self) -> str:
        """The error's traceback, which may have been shortened."""
        return self.failure.traceback

    @property
    def attempts(self) -> int:
        """How many times the job was attempted."""
        return self.failure.attempts

    @property
    def failed_at(self) -> datetime:
        """When it failed, in UTC."""
        return datetime.fromtimestamp(self.failure.at, UTC)

    @property
    def data(self) -> dict[str, Any]:
        """The job's fields as they were sent, secrets included. A large payload is read from S3.

        Raises:
            UnreadableMessage: The payload is gone, or cannot be decrypted.
            ServiceError: The bucket cannot be read.
        """
        return packing.unpack(self.envelope, self.connection)

    def masked_data(self) -> dict[str, Any] | str:
        """Return the job's fields for showing, with each one masked that may hold a secret.

        Returns:
            The fields as JSON values, or a few words on why the payload was not opened.
        """
        if "key" in (self.envelope.packed or ()):
            return "(encrypted)"
        try:
            data = self.data
        except UnreadableMessage as error:
            return f"({error})"
        return masking.masked(self.job, data)

    def as_outgoing(self, envelope: Envelope) -> OutgoingMessage:
        """Return the message that puts this job back on its queue.

        Args:
            envelope: What the message is to hold.
        """
        queue = self.failure.queue
        original_body = self.data.get("body") if self.job == UNREADABLE else None
        if isinstance(original_body, str):
            entry = send.entry_for(queue, envelope)._replace(body=original_body)
        else:
            entry = send.entry_for(queue, packing.refit(envelope, self.connection, queue))
        return OutgoingMessage(self.connection, queue, entry)

    def summary(self) -> dict[str, Any]:
        """Return what `sqsjobs failed list --json` prints. It does not include the payload."""
        return {
            "id": self.id,
            "key": self.key,
            "job": self.job,
            "queue": self.queue,
            "group": self.group,
            "batch": self.batch,
            "error": self.error,
            "attempts": self.attempts,
            "failed_at": self.failed_at.isoformat(timespec="seconds"),
            "expires_at": self.expires_at.isoformat(timespec="seconds"),
        }


def read(
    message: Message, sources: Sequence[str], connection: Connection, retention: float
) -> FailedJob | None:
    """Return the failed job that a message holds, or None if it is another service's message.

    Args:
        message: A message from a dead-letter queue.
        sources: The app's queues whose failed jobs go to that queue.
        connection: The connection that has the queue.
        retention: The seconds for which the queue keeps a message.
    """
    try:
        envelope = open_envelope(message)
    except UnreadableMessage:
        envelope = wrap_unreadable(message)
    origin = message.redriven_from
    is_ours = not origin or full_name(origin) in map(full_name, sources)
    # A message that we dispatched has an id of its own. Any other takes the id that SQS gave it.
    if not is_ours and (envelope.job == UNREADABLE or envelope.id == message.id):
        return None
    if envelope.failure:  # Thousands of records often have the same traceback, so keep one copy.
        envelope.failure.traceback = sys.intern(envelope.failure.traceback)
    failure = envelope.failure or Failure(
        type="Redriven",
        text="SQS moved it here, as it was received again and again and never settled.",
        traceback="",
        attempts=envelope.failures,
        at=message.sent_at,
        queue=origin or sources[0],
    )
    expires_at = datetime.fromtimestamp(message.sent_at + retention, UTC)
    return FailedJob(
        key=_key(envelope, failure),
        envelope=envelope,
        failure=failure,
        connection=connection,
        expires_at=expires_at,
        copies=[message._replace(body="")],
        sources=list(sources),
    )


def _key(envelope: Envelope, failure: Failure) -> str:
    """Return a digest of the whole record, apart from what the sweep changes in renewing it."""
    failure = failure.model_copy(update={"queue": full_name(failure.queue)})
    lasting = envelope.replace(failure=failure, objects_at=0)
    if envelope.job == UNREADABLE:
        # Renewal may have to pack the body. The id is the message's own, so it is unique anyway.
        lasting = lasting.replace(data=None, packed=None, objects=())
    return hashlib.sha256(lasting.dump().encode()).hexdigest()[:16]
