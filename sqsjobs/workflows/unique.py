"""`unique_for`: while one is queued or running, another with the same key is dropped."""

from typing import Any

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import FinalOutcome, Outcome
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.stores.base import Key, Store
from sqsjobs.workflows.parcels import note_key, state

UNSENT = 30  # how long the lock of a producer that died before its send stays


class Unique(Extension):
    def on_prepare(self, prepared: PreparedJob) -> None:
        if prepared.options.unique_for:
            note_key(prepared, "unique")

    def contention_key(self, prepared: PreparedJob) -> str | None:
        return state(prepared.envelope, "unique").get("key")

    def before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> bool:
        if not prepared.options.unique_for or not state(prepared.envelope, "unique"):
            return True
        ours = {"owner": prepared.envelope.id}

        def take(lock: Any) -> Any:
            return lock if lock and "owner" in lock else ours

        ttl = min(UNSENT, prepared.options.unique_for)
        return bool(_store().update(_key(prepared.envelope), take, ttl)["owner"] == ours["owner"])

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        envelope = prepared.envelope
        if not state(envelope, "unique"):
            return
        left = envelope.queued_at + (prepared.options.unique_for or 0) - clock.now()
        if not queued:
            _free(envelope)
        elif left > 0:
            # No lock at all: it lapsed during a slow send. A job that has ended leaves its mark.
            unsent, sent = {"owner": envelope.id}, {"owner": envelope.id, "sent": True}
            _store().update(_key(envelope), lambda it: sent if it in (unsent, None) else it, left)

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        if isinstance(outcome, FinalOutcome) and state(delivery.envelope, "unique"):
            _free(delivery.envelope)


def _free(envelope: Envelope) -> None:
    def free(lock: Any) -> Any:
        return {"freed": True} if not lock or lock.get("owner") == envelope.id else lock

    _store().update(_key(envelope), free, 3600)


def _store() -> Store:
    return stores.get("unique_for")


def _key(envelope: Envelope) -> Key:
    return f"unique:{state(envelope, 'unique').get('key')}", "-"
