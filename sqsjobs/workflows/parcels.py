"""The jobs of a workflow: checked when it is dispatched, and kept as JSON until their turn."""

from datetime import datetime
from typing import Any

from sqsjobs import connections
from sqsjobs._util import clock
from sqsjobs.core.definition import registry
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepare import tell_extensions
from sqsjobs.core.dispatch.prepared import PreparedJob, Routing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import ConfigurationError, PayloadError
from sqsjobs.workflows.identity import unique_key

Json = dict[str, Any]


def state(envelope: Envelope, feature: str) -> Json:
    found = (envelope.uses or {}).get(feature)
    return found if isinstance(found, dict) else {}


def with_state(envelope: Envelope, feature: str, **changes: Any) -> Envelope:
    return envelope.replace(
        uses=(envelope.uses or {}) | {feature: state(envelope, feature) | changes}
    )


def note_key(prepared: PreparedJob, feature: str) -> None:
    """What it is compared by."""
    if prepared.job is not None and prepared.may_be_dropped:
        prepared.envelope = with_state(prepared.envelope, feature, key=unique_key(prepared.job))


def enlist(prepared: PreparedJob, feature: str, **changes: Any) -> PreparedJob:
    """Make it part of a chain or batch."""
    prepared.envelope = with_state(prepared.envelope, feature, **changes)
    return prepared


def freeze(prepared: PreparedJob, routing: Routing) -> Json:
    """`routing` is what it was prepared with."""
    envelope, connection = prepared.envelope, routing.get("connection")
    if connection and "://" in connection:  # it may hold a password
        raise ConfigurationError(
            f"{envelope.job} is sent later, by a worker, so its connection cannot be given as a "
            "URL here. Set it on the class or in SQSJOBS_CONNECTION."
        )
    frozen: Json = {"queue": prepared.queue}
    if envelope.due_at and not isinstance(routing.get("delay"), datetime):
        frozen["delay"] = round(envelope.due_at - envelope.queued_at, 2)
    if connection:
        frozen["connection"] = connection
    if not prepared.after_commit:
        frozen["after_commit"] = False
    return frozen | {"message": plain(envelope.replace(queued_at=0))}


def thaw(frozen: Json) -> PreparedJob:
    """This process need not know the job's class: the next step may be another service's."""
    envelope, now = Envelope.model_validate(frozen["message"]), clock.now()
    if "://" in frozen.get("connection", ""):
        raise PayloadError("A message may not name a connection by its URL.")
    options = registry.options_by_name(envelope.job)
    due_at = now + frozen["delay"] if "delay" in frozen else envelope.due_at
    prepared = PreparedJob(
        envelope=envelope.replace(queued_at=round(now, 3), due_at=due_at),
        connection=connections.for_dispatch(frozen.get("connection") or options.connection),
        queue=frozen["queue"],
        options=options,
        after_commit=frozen.get("after_commit", True),
    )
    tell_extensions(prepared)
    return prepared


def send_callback(frozen: Json, batch: str | None = None, **chain: Any) -> None:
    """As a chain of one step, which runs once however often it is sent."""
    prepared = enlist(thaw(frozen), "chain", **chain)
    send.dispatch(enlist(prepared, "batch", id=batch) if batch else prepared)


def plain(envelope: Envelope) -> Json:
    return envelope.model_dump(mode="json", exclude_defaults=True)
