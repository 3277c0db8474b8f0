"""Noticing that a batch has failed or finished, and sending its callbacks.

A sealed batch has finished when no shard has a pending member. Reading every shard for each check
would take quadratic time, so the batch's record keeps a hint: the name of one shard that had a
pending member. While it still has one, the batch has not finished, and the check ends there. Only
when it has none are all the shards read, and a new hint chosen at random among those still pending.
That happens about log(shards) times in a batch's life. The hint only saves reads. A wrong one can
never make a batch finish early or late.

A callback is first marked as due in the record, in the same write that records the failure or the
finish. It is then sent, and the mark is removed. If a member dies in between, its message comes
again and it sends the callback then. If a loader or a command dies there, the next check of this
batch sends it, and nothing schedules such a check. A callback that is sent twice still runs once:
it has a fixed id and is sent as a chain of one step, which `core/execute/run_once.py` protects.
"""

import random
from functools import partial

from sqsjobs._util import clock
from sqsjobs.core.dispatch import send
from sqsjobs.stores import keys
from sqsjobs.workflows import chains
from sqsjobs.workflows.batches import record, shards
from sqsjobs.workflows.batches.message_state import BatchReference
from sqsjobs.workflows.batches.record import BatchRecord
from sqsjobs.workflows.batches.shards import PENDING, Counts, MemberState
from sqsjobs.workflows.saved_jobs import SavedJob

CALLBACK_OVERDUE_S = 60  # After this long, any check sends a callback that is still marked as due.
NON_MEMBER_ID = "-"  # The sender id of a loader or a command. A member's is its job id.


def seal(batch_id: str) -> None:
    """Record that the batch is fully loaded, and finish it if its members have all ended."""
    record.update(batch_id, lambda batch: batch.replace(sealed=True))
    finish_if_complete(batch_id, NON_MEMBER_ID)


def cancel(batch_id: str) -> None:
    """Seal the batch, and have its waiting members skipped, unless it has finished."""

    def cancelled(batch: BatchRecord) -> BatchRecord:
        if batch.finished_at:
            return batch
        return batch.replace(cancelled_at=clock.now(), then_is_blocked=True)

    record.update(batch_id, cancelled)
    seal(batch_id)


def on_member_failed(batch_id: str, sender_id: str) -> None:
    """Send `catch`, and cancel the batch unless it allows failures."""
    batch = record.update(batch_id, partial(_with_failure, sender_id=sender_id))
    _send_due_callbacks(batch, sender_id)


def finish_if_complete(batch_id: str, sender_id: str, *, recount: bool = False) -> None:
    """Mark the batch as finished and send its callbacks, if it is sealed and nothing is pending.

    Args:
        batch_id: The batch.
        sender_id: Who is checking, and will send any callback that becomes due.
        recount: Check even a batch that has finished, because a member's state may have changed
            since then. That happens when a failed member is retried.
    """
    batch = record.update(
        batch_id, partial(_after_completion_check, sender_id=sender_id, recount=recount)
    )
    _send_due_callbacks(batch, sender_id)


def _after_completion_check(batch: BatchRecord, sender_id: str, recount: bool) -> BatchRecord:
    if not batch.sealed or (batch.finished_at and not recount):
        return batch
    batch = batch.replace(final_counts=None)
    # All that a finished batch still waits for is that its failed members succeed, for `then`.
    awaited = PENDING | {MemberState.FAILED} if batch.finished_at else PENDING
    if _hinted_shard_has_any(batch, awaited):
        return batch

    # Read the shards until two reads agree: a member may add jobs and end while we are reading.
    previous_read = None
    while True:
        this_read = shards.read_all(batch.id, batch.uses_all_partitions)
        if this_read == previous_read:
            break
        waiting = [name for name, each in this_read.items() if shards.has_any(each.value, awaited)]
        if waiting:
            # With a depth of 0, the next member that adds a job moves the hint to that job.
            return batch.replace(pending_shard_hint=random.choice(waiting), hint_depth=0)
        previous_read = this_read
    # A member sets `uses_all_partitions` before it adds jobs to another partition. So if these
    # reads missed a partition, the record has changed, and the write of this result is refused.
    return _with_finish_recorded(batch, shards.count(this_read.values()), sender_id)


def _hinted_shard_has_any(batch: BatchRecord, states: frozenset[MemberState]) -> bool:
    hint = batch.pending_shard_hint
    while hint:
        if shards.has_any(shards.read(batch.id, hint), states):
            return True
        # The hinted member may just have added another, moved the hint to that one, and ended.
        latest = record.read(batch.id)
        if not latest or latest.pending_shard_hint == hint:
            break
        hint = latest.pending_shard_hint
    return False


def _with_failure(batch: BatchRecord, sender_id: str) -> BatchRecord:
    if not batch.allow_failures and not batch.cancelled_at:
        batch = batch.replace(cancelled_at=clock.now())
        batch = batch.with_callback_due("chain_catch", sender_id)
    return batch.with_callback_due("catch", sender_id)


def _with_finish_recorded(batch: BatchRecord, counts: Counts, sender_id: str) -> BatchRecord:
    now = clock.now()
    has_succeeded = counts.done == counts.total and not batch.then_is_blocked
    if counts.failed:  # The member that failed may not have called `on_member_failed` yet.
        batch = _with_failure(batch, sender_id)
    else:
        batch = batch.replace(expires_at=min(batch.expires_at, now + keys.FINISHED_BATCH_TTL))
    if has_succeeded:
        batch = batch.with_callback_due("then", sender_id)
    # A chain goes on after failures that were allowed, or once retries have mended them all.
    if has_succeeded or not batch.cancelled_at:
        batch = batch.with_callback_due("chain_rest", sender_id)
    batch = batch.with_callback_due("always", sender_id)
    return batch.replace(final_counts=counts, finished_at=batch.finished_at or now)


def _send_due_callbacks(batch: BatchRecord | None, sender_id: str) -> None:
    if not batch:
        return
    overdue_before = clock.now() - CALLBACK_OVERDUE_S
    names = [
        name
        for name, due in batch.callbacks_due.items()
        if due.sender_id == sender_id or due.since < overdue_before
    ]
    if not names:
        return

    callbacks = record.read_callbacks(batch.id)
    for name in names:
        if name == "chain_rest":
            chain = chains.ChainState.model_validate(callbacks[name])
            chains.start_next_step(chain.replace(after_batch=True))
        else:
            saved = SavedJob.model_validate(callbacks[name])
            prepared = chains.prepare_callback(saved, chains.ChainState(after_batch=True))
            prepared.envelope = BatchReference(batch_id=batch.id).put_in(prepared.envelope)
            send.dispatch(prepared)

    def without_sent_callbacks(latest: BatchRecord) -> BatchRecord:
        still_due = {name: due for name, due in latest.callbacks_due.items() if name not in names}
        return latest.replace(callbacks_due=still_due)

    record.update(batch.id, without_sent_callbacks)
