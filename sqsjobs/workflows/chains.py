"""Moving a chain on from one step to the next.

A chain has no record of its own. Each step's message carries the steps that are left and the
`catch` job. When a step has succeeded, a follow-up sends the next step with the rest of them.

Every step has a fixed id and runs once (see `core/execute/run_once.py`). So a second copy of a
step's message neither runs nor starts the rest of the chain a second time. A step is marked as over
only after its successor has been sent, so a crash in between cannot lose the rest.

A batch can be a step. The rest of the chain is then one of that batch's callbacks.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from pydantic import BaseModel

from sqsjobs import connections
from sqsjobs.core import extensions
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import Done, Failed, Outcome, Skipped
from sqsjobs.core.execute.run_once import RunOnce
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope, MessageState
from sqsjobs.errors import PayloadError, UnreadableMessage
from sqsjobs.workflows.saved_jobs import (
    Json,
    SavedBatch,
    SavedBatchStep,
    SavedJob,
    SavedStep,
    as_json,
)

# The steps that the outermost `_send_step` in this context has sent, or is about to send.
_steps_being_sent: ContextVar[list[PreparedJob]] = ContextVar("sqsjobs.steps_being_sent")


class ChainState(MessageState):
    """What a step's message carries. A callback job is a chain of one step, so it runs once."""

    uses_key = "chain"

    catch: SavedJob | None = None
    retries: int = 0  # How often the chain has been retried from the failed jobs.
    # An envelope whose payload is the steps that are left. Like any payload, it is compressed or
    # moved to the bucket when it is large.
    rest: Json | None = None
    # For a `catch` job, the `retries` of the chain that failed. It runs once for each failure.
    round: int | None = None
    # A batch sent this job or an earlier step. An outage of the store can make a batch send a job
    # twice, so such a job waits for the store.
    after_batch: bool = False


class _RemainingSteps(BaseModel):
    steps: list[SavedStep]


class ChainSteps(Extension):
    """Runs each step once, and sends the next step or the `catch` job when it ends."""

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        return _run_once(delivery.envelope).around_run(delivery)

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        chain = ChainState.of(outcome.envelope)
        if _lets_chain_go_on(outcome):
            if not chain:
                raise PayloadError("The chain in this job's message cannot be read.")
            if chain.rest:
                start_next_step(chain, previous=delivery)
        _run_once(delivery.envelope).on_outcome(delivery, outcome)
        if isinstance(outcome, Failed) and chain and chain.catch:
            state = ChainState(round=chain.retries, after_batch=chain.after_batch)
            send.dispatch(prepare_callback(chain.catch, state))

    def has_successor(self, envelope: Envelope) -> bool:
        chain = ChainState.of(envelope)
        return bool(chain and chain.rest)

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        chain = ChainState.of(envelope)
        return chain.replace(retries=chain.retries + 1).put_in(envelope) if chain else envelope


def start_next_step(chain: ChainState, previous: Delivery | None = None) -> None:
    """Start the first of the steps that are left. `previous` is None after a batch."""
    try:
        payload = packing.unpack(Envelope.model_validate(chain.rest), connections.get())
        next_step, *rest = _RemainingSteps.model_validate(payload).steps
    except UnreadableMessage as error:
        raise PayloadError(f"The rest of the chain cannot be read. {error}") from None
    except ValueError:  # Its text would quote the steps' payloads.
        raise PayloadError("The rest of the chain cannot be read. It is not valid.") from None

    if isinstance(next_step, SavedBatchStep):
        start_batch(next_step.batch, rest, chain)
        return
    prepared = next_step.restore()
    attach(prepared, rest, chain)
    if previous:
        extensions.pass_state_on(previous.options, previous.envelope, prepared)
    _send_step(prepared, previous.envelope.id if previous else None)


def attach(prepared: PreparedJob, rest: Sequence[SavedStep], chain: ChainState) -> None:
    """Put into a step's message the steps that follow it, and the chain's `catch`."""
    state = _with_rest(chain, rest, prepared.queue)
    envelope = state.put_in(prepared.envelope)
    # The bucket keeps an object only while a message lists it, so this one lists them all.
    with_objects = [
        Envelope.model_validate(message)
        for message in _inner_messages(state, rest)
        if "objects" in message
    ]
    if with_objects:
        if envelope.objects:
            with_objects.insert(0, envelope)
        envelope = envelope.replace(
            objects=tuple(key for each in with_objects for key in each.objects),
            objects_at=min(each.objects_at for each in with_objects),
        )
    prepared.envelope = packing.pack(envelope, prepared.connection, prepared.queue, encrypt=False)


def prepare_callback(saved: SavedJob, state: ChainState) -> PreparedJob:
    """Return a callback job that runs once, however often it is sent."""
    prepared = saved.restore()
    prepared.envelope = state.put_in(prepared.envelope)
    return prepared


def start_batch(
    batch: SavedBatch, rest: Sequence[SavedStep], chain: ChainState, session: object = None
) -> None:
    """Start a batch that is a step, and have it carry on the chain when it finishes."""
    # Batches import this module, since they continue chains, so it cannot import them at the top.
    from sqsjobs.workflows.batches.loading import start_saved_batch

    start_saved_batch(batch, callbacks_of_batch_step(batch, rest, chain), session)


def callbacks_of_batch_step(
    batch: SavedBatch, rest: Sequence[SavedStep], chain: ChainState
) -> dict[str, Json]:
    """Return the batch's own callbacks, with the rest of the chain and the chain's `catch`."""
    callbacks = {name: as_json(job) for name, job in batch.callbacks.items()}
    if rest:
        callbacks["chain_rest"] = _with_rest(chain, rest, batch.queue).as_json()
    if chain.catch:
        callbacks["chain_catch"] = as_json(chain.catch)
    return callbacks


def _run_once(envelope: Envelope) -> RunOnce:
    chain = ChainState.of(envelope) or ChainState()
    return RunOnce(round=chain.round or 0, waits_for_store=chain.after_batch)


def _lets_chain_go_on(outcome: Outcome) -> bool:
    if isinstance(outcome, Skipped):
        return outcome.reason in ("middleware", "missing_model")
    return isinstance(outcome, Done)


def _send_step(prepared: PreparedJob, previous_id: str | None) -> None:
    """Send a step, without letting the stack grow with the length of the chain.

    On the `sync` connection a send runs the step, which then sends the next. So a step that was
    itself sent from here only adds its successor to the list that the outer call works through.
    """
    being_sent = _steps_being_sent.get(None)
    if being_sent and being_sent[-1].envelope.id == previous_id:
        being_sent.append(prepared)
        return
    being_sent = [prepared]
    token = _steps_being_sent.set(being_sent)
    try:
        for each in being_sent:
            send.dispatch(each)
    finally:
        _steps_being_sent.reset(token)


def _with_rest(chain: ChainState, rest: Sequence[SavedStep], queue: str) -> ChainState:
    if not rest:
        return chain.replace(rest=None)
    data = {"steps": [as_json(step) for step in rest]}
    envelope = Envelope(id="", job="The rest of the chain", data=data)
    packed = packing.pack(envelope, connections.get(), queue, encrypt=False)
    return chain.replace(rest=as_json(packed))


def _inner_messages(chain: ChainState, rest: Sequence[SavedStep]) -> Iterator[Json]:
    """Yield every envelope that travels inside a step's message."""
    if chain.rest:
        yield chain.rest
    if chain.catch:
        yield chain.catch.message
    for step in rest:
        if isinstance(step, SavedBatchStep):
            for job in (*step.batch.members, *step.batch.callbacks.values()):
                yield job.message
        else:
            yield step.message
