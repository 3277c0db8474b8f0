"""The last day's runs and queue depths: one store record for each minute, shared by all workers.

So reading it costs the same however many workers there are.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from sqsjobs import connections, settings, stores
from sqsjobs._util import clock
from sqsjobs.connections.base import DAY, short_name
from sqsjobs.errors import SqsJobsError
from sqsjobs.stores.base import Store
from sqsjobs.telemetry.metrics import OUTCOMES, RunCounts

KEPT_FOR = DAY + 3600

_NEEDED_FOR = "History"


class Minute(NamedTuple):
    number: int  # since 1970
    runs: dict[str, int]  # by outcome
    waiting: dict[str, int]  # by queue


class Period(NamedTuple):
    jobs: RunCounts
    minutes: list[Minute]  # those of which anything is known, in order


def this_minute() -> int:
    return int(clock.now() // 60)


def record(
    queues: Iterable[str], tally: RunCounts | None = None, empty: Iterable[str] = ()
) -> None:
    """Add the runs to this minute, and the depth of each queue that nobody has measured in it."""
    minute = this_minute()
    measured: dict[str, int | None] = dict.fromkeys(map(short_name, empty), 0)

    def add(old: dict[str, Any] | None) -> dict[str, Any]:
        old = old or {"runs": [], "waiting": {}}
        for queue in queues:
            if (name := short_name(queue)) not in old["waiting"] and name not in measured:
                measured[name] = _depth(queue)
        waiting = {name: depth for name, depth in measured.items() if depth is not None}
        runs = RunCounts().absorb(old["runs"] + tally.dump()).dump() if tally else old["runs"]
        return old | {"runs": runs, "waiting": waiting | old["waiting"]}

    stores.get(_NEEDED_FOR).update((_folder(minute // 60), str(minute)), add, KEPT_FOR)


def since(first: int) -> Period:
    """From that minute until now."""
    store, now, found = stores.get(_NEEDED_FOR), this_minute(), Period(RunCounts(), [])
    for hour in range(first // 60, now // 60 + 1):
        wanted = range(max(first, hour * 60), min(now + 1, hour * 60 + 60))
        is_over = now > hour * 60 + 65  # even on a worker whose clock is slow
        read = _read_once if is_over and len(wanted) == 60 else _read
        part = read(store, _folder(hour), wanted)
        found.jobs.absorb(part.jobs.dump())
        found.minutes.extend(part.minutes)
    return found


def _read(store: Store, folder: str, wanted: range) -> Period:
    found = Period(RunCounts(), [])
    for name, (value, _) in store.scan(folder):
        if int(name) in wanted:
            found.jobs.absorb(rows := value["runs"])
            counts = map(sum, zip(*(row[2] for row in rows), strict=False))
            runs = dict(zip(OUTCOMES, counts, strict=False))
            found.minutes.append(Minute(int(name), runs, value["waiting"]))
    return found


_read_once = lru_cache(maxsize=24)(_read)


def _folder(hour: int) -> str:
    return f"history:{settings.current().prefix}:{hour}"


def _depth(queue: str) -> int | None:
    with suppress(SqsJobsError):  # the runs are worth keeping without it
        return connections.get().describe(queue).visible
    return None
