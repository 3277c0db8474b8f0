"""The states of a batch's members, a few dozen to a store record. Such a record is a shard.

A member's state can only rise, so marking it twice changes nothing. The batch's totals are counted
from these states each time, and so stay exact however often a message is delivered.

Members that are next to each other on the queue are in different shards, and a large batch's shards
are spread over 16 partitions. So no record and no partition gets much of the load. A shard's name
is its partition's number, a slash, and its name within that partition.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.core import ids
from sqsjobs.stores import keys
from sqsjobs.stores.base import Record, Store

PARTITIONS = 16
MEMBERS_PER_SHARD = 32
SHARDS_FILLED_AT_ONCE = 64
SMALL_BATCH = 256  # The loader's first members share one partition, which one request can read.
LOADER_ID = "loader"  # The adder id of the code that creates a batch.


class MemberState(IntEnum):
    """How far a member has come. These numbers are stored."""

    DEFERRED = 0  # It is sent if a transaction commits.
    QUEUED = 1
    SKIPPED = 2
    FAILED = 3
    DONE = 4


PENDING = frozenset({MemberState.DEFERRED, MemberState.QUEUED})

Shard = dict[str, int]
"""The `MemberState` of each member in a shard, by member id."""


class Counts(NamedTuple):
    """How many members a batch has, and how many have ended in each way."""

    total: int
    done: int
    failed: int
    skipped: int


class Marked(NamedTuple):
    """A shard before and after `mark`."""

    before: Shard
    after: Shard


def store() -> Store:
    """Return the store, or raise StoreMissing with words that name the batch."""
    return stores.get("A batch")


def choose(adder_id: str, position: int) -> str:
    """Return the shard for the job at this position among those that one loader or member adds."""
    if position < SMALL_BATCH:
        number = position % (SMALL_BATCH // MEMBERS_PER_SHARD)
        if adder_id == LOADER_ID:
            return f"0/{number}"
    else:
        shard_group = position // (SHARDS_FILLED_AT_ONCE * MEMBERS_PER_SHARD) + 1
        number = shard_group * SHARDS_FILLED_AT_ONCE + position % SHARDS_FILLED_AT_ONCE
    name = ids.derive(adder_id, number)[-12:]
    return f"{int(name, 16) % PARTITIONS}/{name}"


def is_in_first_partition(shard_name: str) -> bool:
    """Whether the shard is in the only partition that a small batch has."""
    return shard_name.startswith("0/")


def member_id(job_id: str) -> str:
    """Return the id under which a job is entered in its shard."""
    return job_id[-12:]


def read(batch_id: str, shard_name: str) -> Shard:
    """Return one shard. It is empty if no member has been entered in it."""
    return store().read(_key(batch_id, shard_name)) or {}


def read_all(batch_id: str, uses_all_partitions: bool) -> dict[str, Record]:
    """Return every shard's record, by name. They are not all read at the same moment."""
    return {
        f"{partition}/{name}": record
        for partition in range(PARTITIONS if uses_all_partitions else 1)
        for name, record in store().scan(keys.batch_shard_partition(batch_id, partition))
    }


def mark(batch_id: str, shard_name: str, states: Mapping[str, int], expires_at: float) -> Marked:
    """Raise the states of these members to those given. One that is already higher is kept."""
    before: Shard = {}

    def raise_states(shard: Shard | None) -> Shard:
        nonlocal before
        before = shard or {}
        raised = {member: max(new, before.get(member, new)) for member, new in states.items()}
        return before | raised

    ttl = max(expires_at - clock.now(), 1)
    after = store().update(_key(batch_id, shard_name), raise_states, ttl)
    return Marked(before, after)


def has_any(shard: Shard, states: frozenset[MemberState]) -> bool:
    """Whether a member of the shard is in one of these states."""
    return not states.isdisjoint(shard.values())


def count(records: Iterable[Record]) -> Counts:
    """Count the members in these shards' records."""
    found = Counter(state for record in records for state in record.value.values())
    return Counts(
        found.total(),
        found[MemberState.DONE],
        found[MemberState.FAILED],
        found[MemberState.SKIPPED],
    )


def _key(batch_id: str, shard_name: str) -> keys.Key:
    partition, _, name = shard_name.partition("/")
    return keys.batch_shard(batch_id, int(partition), name)
