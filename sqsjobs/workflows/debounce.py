"""`debounce`: each dispatch waits, and is skipped if a later one with the same key was queued."""

from contextlib import AbstractContextManager, nullcontext

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.connections.base import DAY, is_fifo, short_name
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.execute.control_flow import SkipRun
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import ConfigurationError
from sqsjobs.stores.base import Key
from sqsjobs.workflows.parcels import note_key, state, with_state


class Debounce(Extension):
    def on_prepare(self, prepared: PreparedJob) -> None:
        if not prepared.options.debounce or not prepared.may_be_dropped:
            return
        if is_fifo(prepared.queue):
            raise ConfigurationError(
                f"debounce delays a job, which a FIFO queue ({short_name(prepared.queue)}) "
                "cannot do. Use a standard queue."
            )
        note_key(prepared, "debounce")

    def contention_key(self, prepared: PreparedJob) -> str | None:
        return state(prepared.envelope, "debounce").get("key")

    def before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> bool:
        if not prepared.options.debounce or not state(prepared.envelope, "debounce"):
            return True
        envelope, now = prepared.envelope, clock.now()
        turn = max(now, _latest(envelope) + 1e-6)  # later, though this host's clock be behind
        due_at = max(envelope.due_at, now + prepared.options.debounce)
        prepared.envelope = with_state(envelope, "debounce", turn=turn).replace(due_at=due_at)
        return True

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        # Only now, or a send that fails would cancel the job before it.
        envelope = prepared.envelope
        if queued and (turn := state(envelope, "debounce").get("turn")):
            ttl = max(envelope.due_at - clock.now(), 0) + DAY
            stores.get("debounce").update(_key(envelope), lambda last: max(last or 0, turn), ttl)

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        turn = state(delivery.envelope, "debounce").get("turn")
        if turn and _latest(delivery.envelope) > turn:
            raise SkipRun("superseded")
        return nullcontext()

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        if state(envelope, "debounce"):  # someone asked for this very job
            return with_state(envelope, "debounce", turn=None)
        return envelope


def _latest(envelope: Envelope) -> float:
    return stores.get("debounce").read(_key(envelope)) or 0


def _key(envelope: Envelope) -> Key:
    return f"debounce:{state(envelope, 'debounce').get('key')}", "-"
