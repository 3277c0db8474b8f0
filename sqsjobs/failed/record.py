"""One failed job, read from a message on a dead-letter queue."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, get_args, get_origin

from sqsjobs.connections.base import Connection, Message, full_name, short_name
from sqsjobs.connections.sender import OutgoingMessage
from sqsjobs.core.definition import registry
from sqsjobs.core.dispatch import send
from sqsjobs.core.execute.decode import open_envelope, wrap_unreadable
from sqsjobs.core.message import codec, packing
from sqsjobs.core.message.envelope import UNREADABLE, Envelope, Failure
from sqsjobs.errors import UnreadableMessage

MASK = "**********"


@dataclass(eq=False)
class FailedJob:
    envelope: Envelope = field(repr=False)
    failure: Failure = field(repr=False)  # made up, if redrive put it here
    connection: Connection = field(repr=False)
    expires_at: datetime = field(repr=False)  # unless it is swept first
    copies: list[Message] = field(repr=False)

    def __repr__(self) -> str:
        return f"<FailedJob {self.job} {self.id}: {self.failure.type}>"

    @property
    def id(self) -> str:
        return self.envelope.id

    @property
    def job(self) -> str:
        return self.envelope.job

    @property
    def queue(self) -> str:
        return short_name(self.failure.queue)

    @property
    def group(self) -> str | None:
        return self.envelope.group

    @property
    def batch(self) -> str | None:
        state = (self.envelope.uses or {}).get("batch")
        return state.get("id") if isinstance(state, dict) else None

    @property
    def error(self) -> str:
        return f"{self.failure.type}: {self.failure.text}".removesuffix(": ")

    @property
    def traceback(self) -> str:
        return self.failure.traceback

    @property
    def attempts(self) -> int:
        return self.failure.attempts

    @property
    def failed_at(self) -> datetime:
        return datetime.fromtimestamp(self.failure.at, UTC)

    @property
    def data(self) -> dict[str, Any]:
        """The fields as they were sent, secrets included. May read the bucket."""
        return packing.unpack(self.envelope, self.connection)

    def masked_data(self) -> dict[str, Any] | str:
        """The fields for showing: only those that the class knows, and not as secrets."""
        if "key" in (self.envelope.packed or ()):
            return "(encrypted)"
        try:
            data = self.data
        except UnreadableMessage as error:
            return f"({error})"
        if self.job == UNREADABLE:
            return data
        fields = cls.model_fields if (cls := registry.find(self.job)) else {}
        plain = {
            name for name, about in fields.items() if not _holds_secret(about.annotation, set())
        }
        return {name: data[name] if name in plain else MASK for name in data if name != codec.UNSET}

    def as_outgoing(self, envelope: Envelope) -> OutgoingMessage:
        """What puts it back on its queue, as this envelope."""
        queue = self.failure.queue
        if self.job == UNREADABLE and isinstance(body := self.data.get("body"), str):
            entry = send.outgoing(queue, envelope)._replace(body=body)
        else:
            entry = send.outgoing(queue, packing.refit(envelope, self.connection, queue))
        return OutgoingMessage(self.connection, queue, entry)

    def summary(self) -> dict[str, Any]:
        names = "id", "job", "queue", "group", "batch", "error", "attempts"
        times = {"failed_at": self.failed_at, "expires_at": self.expires_at}
        return {name: getattr(self, name) for name in names} | {
            name: moment.isoformat(timespec="seconds") for name, moment in times.items()
        }


def read(
    message: Message, sources: Sequence[str], connection: Connection, retention: float
) -> FailedJob | None:
    """None for another service's message. `sources` are our queues that lead here."""
    try:
        envelope = open_envelope(message)
    except UnreadableMessage:
        envelope = wrap_unreadable(message)
    origin = message.redriven_from
    is_ours = not origin or full_name(origin) in map(full_name, sources)
    if not is_ours and (envelope.job == UNREADABLE or envelope.id == message.id):
        return None
    if envelope.failure:  # thousands of records tend to share one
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
    return FailedJob(envelope, failure, connection, expires_at, [message._replace(body="")])


def _holds_secret(kind: Any, seen: set[int]) -> bool:
    if id(kind) in seen:
        return False
    seen.add(id(kind))
    if hasattr(get_origin(kind) or kind, "get_secret_value"):
        return True
    inner = [about.annotation for about in getattr(kind, "__pydantic_fields__", {}).values()]
    if isinstance(kind, type) and not inner:  # a dataclass or a TypedDict
        inner = list(getattr(kind, "__annotations__", {}).values())
    return any(_holds_secret(each, seen) for each in (*get_args(kind), *inner))
