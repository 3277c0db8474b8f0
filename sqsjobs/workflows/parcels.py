"""The jobs of a workflow: checked when it is dispatched, and kept as JSON until their turn."""

from datetime import datetime
from typing import Any

from sqsjobs import clock, connections
from sqsjobs.connections.base import SendOnly
from sqsjobs.core import features, registry, send
from sqsjobs.core.send import Parcel, Routing
from sqsjobs.envelope import Envelope
from sqsjobs.errors import ConfigurationError, PayloadError
from sqsjobs.job import Job
from sqsjobs.options import Options
from sqsjobs.workflows.identity import unique_key

Json = dict[str, Any]


def state(envelope: Envelope, feature: str) -> Json:
    found = (envelope.uses or {}).get(feature)
    return found if isinstance(found, dict) else {}


def with_state(envelope: Envelope, feature: str, **changes: Any) -> Envelope:
    return envelope.but(uses=(envelope.uses or {}) | {feature: state(envelope, feature) | changes})


def note_key(parcel: Parcel, feature: str) -> None:
    """What it is compared by. The first answer stands."""
    if "key" not in state(parcel.envelope, feature):
        parcel.envelope = with_state(parcel.envelope, feature, key=unique_key(parcel.job))


def enlist(parcel: Parcel, feature: str, **changes: Any) -> Parcel:
    """Make it part of a chain or batch."""
    parcel.envelope = with_state(parcel.envelope, feature, **changes)
    parcel.features = features.active(parcel.options, parcel.envelope.uses)
    return parcel


def may_be_dropped(parcel: Parcel) -> bool:
    """As a repeat. Not if a chain or batch counts on it, nor if it is to run here and now."""
    uses = parcel.envelope.uses or {}
    counted_on = "batch" in uses or ("chain" in uses and not uses["chain"].get("scheduled"))
    return not (counted_on or isinstance(parcel.connection, SendOnly))


def freeze(parcel: Parcel, routing: Routing) -> Json:
    """`routing` is what it was prepared with."""
    envelope, connection = parcel.envelope, routing.get("connection")
    if connection and "://" in connection:  # it may hold a password
        raise ConfigurationError(
            f"{envelope.job} is sent later, by a worker, so its connection cannot be given as a "
            "URL here. Set it on the class or in SQSJOBS_CONNECTION."
        )
    frozen: Json = {"queue": parcel.queue}
    if envelope.due_at and not isinstance(routing.get("delay"), datetime):
        frozen["delay"] = round(envelope.due_at - envelope.queued_at, 2)
    if connection:
        frozen["connection"] = connection
    if not parcel.after_commit:
        frozen["after_commit"] = False
    return frozen | {"message": plain(envelope.but(queued_at=0))}


def thaw(frozen: Json) -> Parcel:
    """This process need not know the job's class: the next step may be another service's."""
    envelope, now = Envelope.model_validate(frozen["message"]), clock.now()
    if "://" in frozen.get("connection", ""):
        raise PayloadError("A message may not name a connection by its URL.")
    cls = registry.find(envelope.job)
    options = registry.options_of(cls) if cls else Options()
    due_at = now + frozen["delay"] if "delay" in frozen else envelope.due_at
    return Parcel(
        Job.model_construct(),
        options,
        envelope.but(queued_at=round(now, 3), due_at=due_at),
        connections.for_dispatch(frozen.get("connection") or options.connection),
        frozen["queue"],
        frozen.get("after_commit", True),
        None,
        [],
    )


def send_callback(frozen: Json, batch: str | None = None, **chain: Any) -> None:
    """As a chain of one step, which runs once however often it is sent."""
    parcel = enlist(thaw(frozen), "chain", **chain)
    send.dispatch(enlist(parcel, "batch", id=batch) if batch else parcel)


def plain(envelope: Envelope) -> Json:
    return envelope.model_dump(mode="json", exclude_defaults=True)
