"""Adding members to a batch, a window of up to a thousand at a time.

A job is sent first, and recorded in its shard afterwards. One that ends sooner records itself. So
whenever the code that adds jobs dies, the batch does not wait for a job that was never sent. The
exception is a job that a loader adds in a transaction. It is recorded at once as deferred, since
the loader may seal the batch before the commit.

That code may run again: a loader is restarted, or a member is retried. Each job therefore gets an
id and a shard that come out the same the second time, and a job that its shard already lists is not
sent again.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from sqsjobs._util import clock
from sqsjobs.core import ids
from sqsjobs.core.dispatch import bulk, bulk_sender
from sqsjobs.core.dispatch.prepared import PreparedJob, Routing
from sqsjobs.errors import ConfigurationError, DispatchError
from sqsjobs.stores import keys
from sqsjobs.workflows.batches import completion, record, shards
from sqsjobs.workflows.batches.message_state import Membership
from sqsjobs.workflows.batches.record import BatchRecord, Callbacks
from sqsjobs.workflows.batches.shards import PENDING, MemberState
from sqsjobs.workflows.saved_jobs import SavedBatch
from sqsjobs.workflows.steps import MemberPlan

STORE_THREADS = 16


class NewMember(NamedTuple):
    """A job that is to be added, and its shard."""

    prepared: PreparedJob
    shard: str
    has_key: bool = False  # If so, it stays in any shard that its key was given earlier.

    @property
    def job_id(self) -> str:
        return self.prepared.envelope.id

    @property
    def member_id(self) -> str:
        return shards.member_id(self.job_id)


class Adder:
    """Whoever adds jobs to a batch: its loader, one of its jobs, or any code that has its id.

    Args:
        id: The same each time that this code runs. The default is a random one.
        may_run_again: Whether the same code may come to add the same jobs a second time.
        member: The adder's own membership, if it is a member of the batch.
    """

    def __init__(
        self, id: str = "", may_run_again: bool = False, member: Membership | None = None
    ) -> None:
        self.member = member
        self._run_id = str(uuid4())
        self._id = id or self._run_id
        self._may_run_again = may_run_again
        self._positions = itertools.count()
        self._positions_with_key = itertools.count()

    def new_member(self, batch_id: str, plan: MemberPlan, routing: Routing) -> NewMember:
        """Prepare a job that has no key. It is recognised by its position and its fields."""
        position = next(self._positions)
        fingerprint = plan.fingerprint() if self._may_run_again else False
        job_id = ids.derive(batch_id, self._id, position, fingerprint)
        return NewMember(plan.prepare(job_id, routing), shards.choose(self._id, position))

    def new_member_with_key(
        self, batch_id: str, plan: MemberPlan, routing: Routing, key: object
    ) -> NewMember:
        """Prepare a job that has a key. The store remembers a key's shard, so any shard will do."""
        job_id = ids.derive(batch_id, "key", ids.key_text(key, "A member's key"))
        shard = shards.choose(self._run_id, next(self._positions_with_key))
        return NewMember(plan.prepare(job_id, routing), shard, has_key=True)


def add_members(batch_id: str, added_by: Membership | None, members: Iterable[NewMember]) -> None:
    """Send the jobs that the batch does not have yet. Stop early if it has been cancelled."""
    with ThreadPoolExecutor(STORE_THREADS, "sqsjobs-batch") as pool:
        for window in bulk_sender.windows(members, lambda member: member.prepared):
            batch = record.read(batch_id)
            if not batch:
                raise ConfigurationError(f"The batch {batch_id} has expired. Start another.")
            if not _WindowLoader(batch, added_by, pool).add(window):
                return


def start_saved_batch(saved: SavedBatch, callbacks: Callbacks, session: object) -> None:
    """Create, load and seal a batch that is a step of a chain. This is safe to repeat."""

    def members() -> Iterable[NewMember]:
        for position, saved_job in enumerate(saved.members):
            prepared = saved_job.restore()
            prepared.session = session
            yield NewMember(prepared, shards.choose(shards.LOADER_ID, position))

    record.create(saved.id, saved.settings, callbacks)
    add_members(saved.id, None, members())
    completion.seal(saved.id)


class _WindowLoader:
    def __init__(
        self, batch: BatchRecord, added_by: Membership | None, pool: ThreadPoolExecutor
    ) -> None:
        self._batch = batch
        self._pool = pool
        self._is_added_by_member = added_by is not None
        self._retried_at = added_by.retried_at if added_by else 0
        self._depth = added_by.depth + 1 if added_by else 0
        self._unsent: dict[str, NewMember] = {}  # By job id.
        self._records_after_commit = False
        self._has_tried_to_move_hint = False

    def add(self, window: list[NewMember]) -> bool:
        """Send and record the new jobs. Return False if the batch has been cancelled."""
        batch = self._batch
        members = self._in_their_shards(window)
        states = self._current_states(members)
        to_send = [each for each in members if states[each.job_id] in (None, MemberState.DEFERRED)]
        if not to_send:
            return True
        if batch.skips_member(self._retried_at):
            record.update(batch.id, lambda latest: latest.replace(then_is_blocked=True))
            return False
        if batch.sealed and not self._is_added_by_member and None in states.values():
            raise ConfigurationError(
                f"The batch {batch.id} is sealed, so only its members can add jobs to it. "
                "Start another; if you open it by key, use a new key."
            )
        fit_first_partition = all(shards.is_in_first_partition(each.shard) for each in to_send)
        if not batch.uses_all_partitions and not fit_first_partition:
            record.update(batch.id, lambda latest: latest.replace(uses_all_partitions=True))
        self._send(to_send)
        return True

    def _in_their_shards(self, window: list[NewMember]) -> list[NewMember]:
        """Return each job once, with the shard that its key has if it has one."""
        by_job_id: dict[str, NewMember] = {}
        for member in window:
            by_job_id.setdefault(member.job_id, member)
        with_keys = [member for member in by_job_id.values() if member.has_key]
        for member in self._pool.map(self._with_shard_of_key, with_keys):
            by_job_id[member.job_id] = member
        return list(by_job_id.values())

    def _with_shard_of_key(self, member: NewMember) -> NewMember:
        store = shards.store()
        key = keys.batch_member(member.job_id)
        ttl = max(self._batch.expires_at - clock.now(), 1)
        if store.commit(key, member.shard, ttl, None):  # Most keys are new, and need no read.
            return member
        return member._replace(shard=store.update(key, lambda shard: shard or member.shard, ttl))

    def _current_states(self, members: list[NewMember]) -> dict[str, int | None]:
        """Return each job's state by its id. It is None for a job that the batch does not have."""
        names = list({member.shard for member in members})
        contents = self._pool.map(partial(shards.read, self._batch.id), names)
        by_name = dict(zip(names, contents, strict=True))
        return {each.job_id: by_name[each.shard].get(each.member_id) for each in members}

    def _send(self, members: list[NewMember]) -> None:
        for member in members:
            self._join_batch(member)
        self._unsent = {member.job_id: member for member in members}
        try:
            bulk.dispatch_each([member.prepared for member in members], lambda prepared: prepared)
        except DispatchError as error:
            error.jobs = [prepared.job for prepared in error.jobs]
            raise
        finally:
            sent = [member for member in members if member.job_id not in self._unsent]
            self._record(sent, MemberState.QUEUED)

        # The jobs that are still unsent wait for a transaction to commit.
        if self._is_added_by_member:
            # A member commits before it ends, and until then it keeps the batch from finishing.
            # So its jobs are recorded only after the commit, and a rollback leaves no trace.
            self._records_after_commit = True
        else:
            self._record(self._unsent.values(), MemberState.DEFERRED)

    def _join_batch(self, member: NewMember) -> None:
        prepared = member.prepared
        if prepared.envelope.due_at >= self._batch.expires_at:
            raise ConfigurationError(
                f"{prepared.envelope.job} is delayed past the 60 days that a batch may last."
            )
        state = Membership(
            batch_id=self._batch.id,
            shard_expires_at=self._batch.created_at + keys.BATCH_TTL,
            shard=member.shard,
            member_id=member.member_id,
            retried_at=self._retried_at,
            depth=self._depth,
        )
        prepared.envelope = state.put_in(prepared.envelope)
        prepared.on_queued = partial(self._on_queued, member)
        prepared.on_left_in_outbox = partial(self._on_left_in_outbox, member)

    def _on_queued(self, member: NewMember) -> None:
        del self._unsent[member.job_id]
        if self._records_after_commit:
            self._record_in_shard(member.shard, {member.member_id: MemberState.QUEUED})

    def _on_left_in_outbox(self, member: NewMember) -> None:
        if self._records_after_commit:  # The batch must not finish before this job has been sent.
            self._record_in_shard(member.shard, {member.member_id: MemberState.DEFERRED})

    def _record(self, members: Iterable[NewMember], state: MemberState) -> None:
        by_shard: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for member in members:
            by_shard[member.shard][member.member_id] = state
        list(self._pool.map(self._record_in_shard, by_shard.keys(), by_shard.values()))

    def _record_in_shard(self, shard_name: str, states: dict[str, int]) -> None:
        marked = shards.mark(self._batch.id, shard_name, states, self._batch.expires_at)
        if shards.has_any(marked.after, PENDING):
            self._move_hint_to(shard_name)

    def _move_hint_to(self, shard_name: str) -> None:
        """Point the batch's hint at this shard, if its new members are the deepest so far.

        In a batch whose members each add the next, any one member is soon over. The hint has to
        follow the newest, or every shard would be read at every step. Going by depth keeps a slow
        adder from moving the hint back, and takes one write for each level of a wide batch.
        """

        def with_hint(batch: BatchRecord) -> BatchRecord:
            if self._depth <= batch.hint_depth:
                return batch
            return batch.replace(pending_shard_hint=shard_name, hint_depth=self._depth)

        if self._is_added_by_member and not self._has_tried_to_move_hint:
            self._has_tried_to_move_hint = True
            record.update(self._batch.id, with_hint)
