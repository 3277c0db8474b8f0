"""The last day's runs and queue depths, for the dashboard.

All workers add to the same store record for each minute, so reading the history costs the same
however many workers there are.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from pydantic import Field

from sqsjobs import connections, stores
from sqsjobs._util import clock
from sqsjobs.connections.base import short_name
from sqsjobs.errors import SqsJobsError
from sqsjobs.stores import keys
from sqsjobs.stores.base import Store
from sqsjobs.stores.records import StoredModel
from sqsjobs.telemetry.metrics import Row, RunCounts, outcome_totals

LATE_WRITE_MINUTES = 5
"""How long after an hour has ended a worker with a slow clock may still write to it."""

_NEEDED_FOR = "History"


class StoredMinute(StoredModel):
    """The store record for one minute: rows of `RunCounts`, and the depth of each queue."""

    runs: list[Row] = Field(default_factory=list)
    waiting: dict[str, int] = Field(default_factory=dict)


class Minute(NamedTuple):
    """One minute of history, counted from 1970, with its runs by outcome and its queue depths."""

    number: int
    runs: dict[str, int]
    waiting: dict[str, int]


class Period(NamedTuple):
    """The totals for each job over some time, and the minutes that have a record, in order."""

    jobs: RunCounts
    minutes: list[Minute]


def this_minute() -> int:
    """Return the number of the current minute, counted from 1970."""
    return int(clock.now() // 60)


def record(queues: Iterable[str], runs: RunCounts | None = None, empty: Iterable[str] = ()) -> None:
    """Add to the current minute's history.

    Args:
        queues: The queues whose depth to record, unless another worker has done so this minute.
        runs: The runs since this worker last called.
        empty: The queues that are known to be empty, which saves asking for their depth.
    """
    # This outlives each attempt at the update, so that no queue is measured twice.
    measured: dict[str, int | None] = dict.fromkeys(map(short_name, empty), 0)

    def add(minute: StoredMinute | None) -> StoredMinute:
        minute = minute or StoredMinute()
        for queue in queues:
            name = short_name(queue)
            if name not in minute.waiting and name not in measured:
                measured[name] = _measure_depth(queue)
        depths = {name: depth for name, depth in measured.items() if depth is not None}
        rows = RunCounts.from_rows(minute.runs + runs.to_rows()).to_rows() if runs else minute.runs
        return minute.replace(runs=rows, waiting=depths | minute.waiting)

    StoredMinute.update(stores.get(_NEEDED_FOR), keys.history(this_minute()), add, keys.HISTORY_TTL)


def since(first_minute: int) -> Period:
    """Return the history from that minute until now."""
    store = stores.get(_NEEDED_FOR)
    now = this_minute()
    period = Period(RunCounts(), [])
    for hour in range(first_minute // 60, now // 60 + 1):
        hour_start = hour * 60
        hour_end = hour_start + 60
        wanted = range(max(first_minute, hour_start), min(now + 1, hour_end))
        is_final = now > hour_end + LATE_WRITE_MINUTES
        read = _read_hour_cached if is_final and len(wanted) == 60 else _read_hour
        part = read(store, keys.history_partition(hour), wanted)
        period.jobs.add_rows(part.jobs.to_rows())
        period.minutes.extend(part.minutes)
    return period


def _read_hour(store: Store, partition: str, wanted: range) -> Period:
    period = Period(RunCounts(), [])
    for name, minute in StoredMinute.scan(store, partition):
        if int(name) in wanted:
            period.jobs.add_rows(minute.runs)
            period.minutes.append(Minute(int(name), outcome_totals(minute.runs), minute.waiting))
    return period


_read_hour_cached = lru_cache(maxsize=24)(_read_hour)


def _measure_depth(queue: str) -> int | None:
    try:
        return connections.get().describe(queue).visible
    except SqsJobsError:
        # The runs are still worth recording without this queue's depth.
        return None
