"""`unique_for`: while a job is queued or running, another with the same key is dropped.

A dispatch must never be dropped as the duplicate of a job that does not exist. So a lock is taken
in two steps. Before the send it is written as unsent, and lasts only a few seconds. After the send
it is confirmed, and lasts for `unique_for`. Only a confirmed lock makes a duplicate. A dispatch
that meets an unsent lock waits until it is confirmed, freed, or expires as its producer has died.

A job may end before its producer has confirmed the lock. So freeing a lock leaves a mark, which
keeps the late confirmation from locking the key again.

Locks cannot be listed, so clearing a queue cannot delete those of its jobs. It records when the
queue was cleared, and a lock that was confirmed before then no longer counts.
"""

from typing import Any

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import full_name
from sqsjobs.core import ids
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import FinalOutcome, Outcome
from sqsjobs.core.extensions import AskAgain, Extension
from sqsjobs.core.message.envelope import MessageState
from sqsjobs.errors import StoreError, StoreMissing
from sqsjobs.stores import keys
from sqsjobs.stores.base import Store
from sqsjobs.stores.records import StoredModel

PURGE_S = 60  # SQS may also delete what is sent this long after a queue was cleared.


class UniqueState(MessageState):
    """What a unique job's message carries."""

    uses_key = "unique"

    key: str


class UniqueLock(StoredModel):
    """The record of one key. It has either an owner, or the mark that it was freed."""

    owner: str | None = None  # A job's id.
    sent: bool = False
    queue: str | None = None  # The full name of the queue that the owner was sent to.
    sent_at: float = 0
    freed: bool = False

    def to_stored(self) -> dict[str, Any]:
        # Version 0.1 takes any record that has the key "owner" for a lock that is held.
        return self.model_dump(mode="json", exclude_defaults=True)


class QueueCleared(StoredModel):
    """When a queue was last cleared."""

    at: float

    def may_have_deleted(self, sent_at: float) -> bool:
        """Whether a job that was sent at that time may be gone."""
        purge_ends_at = self.at + PURGE_S
        # While the purge lasts, a second job would be no safer than the first.
        return sent_at <= self.at or sent_at <= purge_ends_at < clock.now()


class Unique(Extension):
    """Takes a unique job's lock when it is sent, and frees it when the job is over."""

    def on_prepare(self, prepared: PreparedJob) -> None:
        if prepared.options.unique_for and prepared.may_be_dropped and prepared.job is not None:
            state = UniqueState(key=ids.unique_key(prepared.job))
            prepared.envelope = state.put_in(prepared.envelope)

    def contention_key(self, prepared: PreparedJob) -> str | None:
        state = UniqueState.of(prepared.envelope)
        return state.key if state else None

    def before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> bool:
        state = UniqueState.of(prepared.envelope)
        if not state or not prepared.options.unique_for:
            return True
        if earlier:
            return False
        job_id = prepared.envelope.id

        def take(lock: UniqueLock | None) -> UniqueLock:
            if lock and lock.owner and not _owner_was_cleared(lock, prepared.queue):
                return lock
            return UniqueLock(owner=job_id)

        ttl = min(keys.UNIQUE_UNSENT_TTL, prepared.options.unique_for)
        lock = UniqueLock.update(_store(), keys.unique_lock(state.key), take, ttl)
        if not lock or lock.owner == job_id:
            return True
        if not lock.sent:
            raise AskAgain
        return False

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        state = UniqueState.of(prepared.envelope)
        if state and queued:
            _confirm(state, prepared)
        elif state:
            _free(state, prepared.envelope.id)

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        state = UniqueState.of(delivery.envelope)
        if state and isinstance(outcome, FinalOutcome):
            _free(state, delivery.envelope.id)


def free_locks_of_queue(queue: str) -> None:
    """Have the locks of a queue's jobs count no more. Call this after clearing the queue."""
    cleared = QueueCleared(at=clock.now())
    key = keys.queue_cleared(full_name(queue))
    try:
        _store().put(key, cleared.to_stored(), keys.QUEUE_CLEARED_TTL)
    except StoreMissing:  # Without a store there are no locks.
        pass
    except StoreError as error:
        log.warning("The locks of unique jobs were not freed. Clear the queue again. %s", error)


def _owner_was_cleared(lock: UniqueLock, usual_queue: str) -> bool:
    if not lock.sent:
        return False
    queue = lock.queue or full_name(usual_queue)  # A lock from version 0.1 names no queue.
    cleared = QueueCleared.read(_store(), keys.queue_cleared(queue))
    return cleared is not None and cleared.may_have_deleted(lock.sent_at)


def _confirm(state: UniqueState, prepared: PreparedJob) -> None:
    job_id = prepared.envelope.id
    now = clock.now()

    def confirm(lock: UniqueLock | None) -> UniqueLock:
        lock = lock or UniqueLock(owner=job_id)  # It expired during a slow send.
        if lock.owner != job_id:
            return lock
        return lock.replace(sent=True, queue=full_name(prepared.queue), sent_at=now)

    time_left = prepared.envelope.queued_at + (prepared.options.unique_for or 0) - now
    if time_left > 0:
        UniqueLock.update(_store(), keys.unique_lock(state.key), confirm, time_left)


def _free(state: UniqueState, job_id: str) -> None:
    def free(lock: UniqueLock | None) -> UniqueLock:
        return lock if lock and lock.owner != job_id else UniqueLock(freed=True)

    UniqueLock.update(_store(), keys.unique_lock(state.key), free, keys.UNIQUE_FREED_TTL)


def _store() -> Store:
    return stores.get("unique_for")
