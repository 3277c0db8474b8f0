"""The store record about a batch as a whole, with its callbacks and its entry in the index.

The record does not count members, so a member that ends seldom has to write it.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self
from uuid import uuid4

from pydantic import Field
from pydantic_core import to_json

from sqsjobs._util import clock
from sqsjobs.core import ids
from sqsjobs.core.stored_names import stored_names
from sqsjobs.errors import PayloadError
from sqsjobs.stores import keys
from sqsjobs.stores.base import contended
from sqsjobs.stores.records import StoredModel
from sqsjobs.workflows.batches.shards import Counts, store
from sqsjobs.workflows.saved_jobs import BatchSettings, Json

MAX_CALLBACK_BYTES = 250_000
CACHE_S = 0.25
MAX_CACHED_RECORDS = 100

Callbacks = dict[str, Json]
"""What to send, by name. "then", "catch", "always" and "chain_catch" are each a `SavedJob`.

"chain_rest" is the `ChainState` with the steps after a batch that is itself a step.
"""


class DueCallback(NamedTuple):
    """Who is to send a callback, and since when."""

    sender_id: str
    since: float


class BatchRecord(StoredModel):
    """A batch as a whole. It has the fields of `BatchSettings`, and its progress."""

    model_config = stored_names(
        callbacks_never_yet_due="callbacks",
        callbacks_due="owed",
        uses_all_partitions="wide",
        then_is_blocked="given_up",
        final_counts="counts",
        pending_shard_hint="witness",
    )

    id: str
    name: str
    allow_failures: bool
    routing: dict[str, str]
    on_default_connection: bool = False
    created_at: float
    expires_at: float
    # A callback's name moves from the first of these to the second, and leaves that once sent.
    callbacks_never_yet_due: list[str]
    callbacks_due: dict[str, DueCallback] = Field(default_factory=dict)
    sealed: bool = False
    uses_all_partitions: bool = False
    cancelled_at: float = 0
    then_is_blocked: bool = False  # It was cancelled by hand, or before it was fully loaded.
    finished_at: float = 0
    final_counts: Counts | None = None  # These are dropped if a member's state changes later.
    pending_shard_hint: str = ""  # A shard that lately had a pending member. See `completion.py`.
    hint_depth: int = 0  # The `depth` of the new member for which the hint was last moved.

    def with_callback_due(self, name: str, sender_id: str) -> Self:
        """Return the record with that callback due, if it has one that was never due before."""
        if name not in self.callbacks_never_yet_due:
            return self
        return self.replace(
            callbacks_never_yet_due=[
                other for other in self.callbacks_never_yet_due if other != name
            ],
            callbacks_due=self.callbacks_due | {name: DueCallback(sender_id, clock.now())},
        )

    def skips_member(self, retried_at: float) -> bool:
        """Whether the batch is cancelled for a member. It is not for one retried since then."""
        return self.cancelled_at > retried_at


class _ChosenId(StoredModel):
    """The id that was chosen for a batch's key, and when."""

    id: str
    at: float


class _CachedRecord(NamedTuple):
    read_at: float
    batch: BatchRecord


_cache: dict[str, _CachedRecord] = {}


def create(batch_id: str, settings: BatchSettings, callbacks: Callbacks) -> None:
    """Create a batch. One that already has this id keeps its own settings and callbacks."""
    check_size(callbacks)
    stored_callbacks = callbacks
    if callbacks:
        key = keys.batch_callbacks(batch_id)
        stored_callbacks = store().update(
            key, lambda existing: existing or callbacks, keys.BATCH_CALLBACKS_TTL
        )
    now = clock.now()
    batch = BatchRecord(
        id=batch_id,
        **settings.model_dump(),
        created_at=now,
        expires_at=now + keys.BATCH_TTL,
        callbacks_never_yet_due=list(stored_callbacks),
    )
    for _ in contended():
        current = batch if _write(batch, expect=None) else read(batch_id)
        if current:
            _write_index_entry(current)
            return


def check_size(callbacks: Callbacks) -> None:
    """Raise PayloadError if the callbacks would not fit in a store record."""
    size = len(to_json(callbacks, ensure_ascii=True))
    if size > MAX_CALLBACK_BYTES:
        raise PayloadError(
            f"What follows the batch takes {size:,} bytes, and the most is "
            f"{MAX_CALLBACK_BYTES:,}. Pass its callbacks, and the steps after it, keys to the data."
        )


def id_for_key(key: str) -> str:
    """Return the id of the batch that has this key, or the id that it is to have."""
    fresh = _ChosenId.from_stored({"id": str(uuid4()), "at": clock.now()})

    def choose(chosen: _ChosenId | None) -> _ChosenId:
        # A batch that has expired leaves shards behind, so its id cannot be used again. A recent
        # id is kept even without a batch, since another loader may be about to create that.
        if chosen and (fresh.at - chosen.at < keys.FINISHED_BATCH_TTL or read(chosen.id)):
            return chosen
        return fresh

    chosen = _ChosenId.update(store(), keys.batch_id(ids.derive(key)), choose, keys.BATCH_ID_TTL)
    return (chosen or fresh).id


def read(batch_id: str) -> BatchRecord | None:
    """Return the batch's record, or None if there is none."""
    return BatchRecord.read(store(), keys.batch(batch_id))


def read_cached(batch_id: str) -> BatchRecord | None:
    """Do as `read`, but a large batch's record may be `CACHE_S` old. Every member calls this."""
    cached = _cache.get(batch_id)
    if cached and time.monotonic() - cached.read_at < CACHE_S:
        return cached.batch
    batch = read(batch_id)
    if batch and batch.uses_all_partitions:
        if len(_cache) > MAX_CACHED_RECORDS:
            _cache.clear()
        _cache[batch_id] = _CachedRecord(time.monotonic(), batch)
    return batch


def update(batch_id: str, change: Callable[[BatchRecord], BatchRecord]) -> BatchRecord | None:
    """Replace the record with `change(record)`, atomically. Return None if the batch has expired.

    This differs from `StoredModel.update` in that the record itself says when it expires.
    """
    for _ in contended():
        stored = store().get(keys.batch(batch_id))
        if not stored:
            break
        old = BatchRecord.from_stored(stored.value)
        new = change(old)
        if new == old:
            return old
        if _write(new, expect=stored.version):
            _cache.pop(batch_id, None)
            if new.expires_at != old.expires_at:
                _write_index_entry(new)
            return new
    return None


def read_callbacks(batch_id: str) -> Callbacks:
    """Return all of the batch's callbacks, whether or not they have been sent."""
    return store().read(keys.batch_callbacks(batch_id)) or {}


def ids_newest_first() -> Iterator[str]:
    """Yield the id of every batch."""
    return (record.value for _, record in store().scan(keys.BATCH_INDEX_PARTITION))


def _write(batch: BatchRecord, expect: str | None) -> bool:
    return store().commit(keys.batch(batch.id), batch.to_stored(), _ttl(batch), expect).written


def _write_index_entry(batch: BatchRecord) -> None:
    store().put(keys.batch_index_entry(batch.id, batch.created_at), batch.id, _ttl(batch))


def _ttl(batch: BatchRecord) -> float:
    return max(batch.expires_at - clock.now(), 1)
