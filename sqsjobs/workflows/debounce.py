"""`debounce`: each dispatch waits, and is skipped if a later one with the same key was queued.

Each message carries the time of its dispatch, and a store record holds the latest such time for the
key. The record is written only after the send, so a send that fails cancels no earlier job.
"""

from contextlib import AbstractContextManager, nullcontext

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.connections.base import is_fifo, short_name
from sqsjobs.core import ids
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.execute.control_flow import SkipRun
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope, MessageState
from sqsjobs.core.stored_names import stored_names
from sqsjobs.errors import ConfigurationError
from sqsjobs.stores import keys


class DebounceState(MessageState):
    """What a debounced job's message carries."""

    uses_key = "debounce"
    model_config = stored_names(dispatched_at="turn")

    key: str
    dispatched_at: float | None = None  # Without this, no later dispatch supersedes the job.


class Debounce(Extension):
    """Delays each debounced job, and skips it if it has been superseded."""

    def on_prepare(self, prepared: PreparedJob) -> None:
        if not prepared.options.debounce or not prepared.may_be_dropped or prepared.job is None:
            return
        if is_fifo(prepared.queue):
            raise ConfigurationError(
                f"debounce delays a job, which a FIFO queue ({short_name(prepared.queue)}) "
                "cannot do. Use a standard queue."
            )
        state = DebounceState(key=ids.unique_key(prepared.job))
        prepared.envelope = state.put_in(prepared.envelope)

    def contention_key(self, prepared: PreparedJob) -> str | None:
        state = DebounceState.of(prepared.envelope)
        return state.key if state else None

    def before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> bool:
        state = DebounceState.of(prepared.envelope)
        if not state or not prepared.options.debounce:
            return True
        now = clock.now()
        # This dispatch must count as the latest even if this host's clock is behind.
        dispatched_at = max(now, _latest_dispatch(state) + 1e-6)
        envelope = state.replace(dispatched_at=dispatched_at).put_in(prepared.envelope)
        due_at = max(envelope.due_at, now + prepared.options.debounce)
        prepared.envelope = envelope.replace(due_at=due_at)
        return True

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        state = DebounceState.of(prepared.envelope)
        if not queued or not state or not state.dispatched_at:
            return
        dispatched_at = state.dispatched_at
        ttl = max(prepared.envelope.due_at - clock.now(), 0) + keys.DEBOUNCE_TTL_AFTER_DUE
        stores.get("debounce").update(
            keys.debounce(state.key), lambda latest: max(latest or 0, dispatched_at), ttl
        )

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        state = DebounceState.of(delivery.envelope)
        if state and state.dispatched_at and _latest_dispatch(state) > state.dispatched_at:
            raise SkipRun("superseded")
        return nullcontext()

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        # Someone has asked for this very job, so it runs even if later ones were dispatched.
        state = DebounceState.of(envelope)
        return state.replace(dispatched_at=None).put_in(envelope) if state else envelope


def _latest_dispatch(state: DebounceState) -> float:
    return stores.get("debounce").read(keys.debounce(state.key)) or 0
