"""The extension for a batch's members: it skips them if it must, and marks each one as it ends."""

from contextlib import AbstractContextManager, nullcontext

from sqsjobs._util import clock
from sqsjobs.core import extensions
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.execute.control_flow import SkipRun
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import Cancelled, Failed, FinalOutcome, Outcome, Skipped
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.workflows.batches import completion, record, shards
from sqsjobs.workflows.batches.batch import Batch
from sqsjobs.workflows.batches.loading import Adder
from sqsjobs.workflows.batches.message_state import BatchReference, Membership
from sqsjobs.workflows.batches.shards import PENDING, MemberState


class BatchMembers(Extension):
    """It does nothing for a callback job, which names its batch but is not a member."""

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        member = Membership.of(delivery.envelope)
        if member:
            batch = record.read_cached(member.batch_id)
            if batch and batch.skips_member(member.retried_at):
                raise SkipRun("batch_cancelled")
            if shards.read(member.batch_id, member.shard).get(member.member_id) == MemberState.DONE:
                raise SkipRun("duplicate")
        return nullcontext()

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        member = Membership.of(outcome.envelope)
        if not member or not isinstance(outcome, FinalOutcome):
            return
        state = _state_after(outcome)
        if state is MemberState.DONE and extensions.has_successor(
            delivery.options, outcome.envelope
        ):
            return  # A chain is one member, which is done when its last step is.
        _mark_as_ended(member, state, outcome.envelope.id)

    def on_successor(self, envelope: Envelope, successor: PreparedJob) -> None:
        member = Membership.of(envelope)
        if member:
            successor.envelope = member.put_in(successor.envelope)

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        member = Membership.of(envelope)
        return member.replace(retried_at=clock.now()).put_in(envelope) if member else envelope


def batch_of(delivery: Delivery) -> Batch | None:
    """Return the batch of which the job is a member or a callback."""
    state = BatchReference.of(delivery.envelope)
    if not state:
        return None
    # One object serves the whole run, since it numbers the jobs that the run adds.
    if "batch" not in delivery.cache:
        member = Membership.of(delivery.envelope)
        adder = Adder(delivery.envelope.id, may_run_again=True, member=member)
        delivery.cache["batch"] = Batch(state.batch_id, adder)
    batch: Batch = delivery.cache["batch"]
    return batch


def _state_after(outcome: FinalOutcome) -> MemberState:
    match outcome:
        case Failed():
            return MemberState.FAILED
        case Cancelled() | Skipped(reason="batch_cancelled"):
            return MemberState.SKIPPED
        case _:
            return MemberState.DONE


def _mark_as_ended(member: Membership, state: MemberState, job_id: str) -> None:
    batch_id = member.batch_id
    shard = shards.mark(batch_id, member.shard, {member.member_id: state}, member.shard_expires_at)
    old_state = shard.before.get(member.member_id)
    new_state = shard.after[member.member_id]
    if new_state == MemberState.FAILED:
        completion.on_member_failed(batch_id, job_id)

    # The batch may have finished already if the member was not pending. Then it ended before it was
    # recorded, or it had failed and was run again, or this call repeats one that was cut short.
    recount = old_state not in PENDING or bool(member.retried_at)
    if recount or not shards.has_any(shard.after, PENDING):
        completion.finish_if_complete(batch_id, job_id, recount=recount)
