"""Dispatching what is due. Any number of schedulers may do so at once.

An entry's record holds the time up to which it has been dispatched. A scheduler claims the record,
sends, and moves the time on. If it dies, the claim lapses and another sends the same job, under the
same id, which then runs once.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import uuid4

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import DAY
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.dispatch.prepared import Receipt
from sqsjobs.errors import SqsJobsError, StoreMissing
from sqsjobs.scheduler.table import Entry, entries
from sqsjobs.workflows.identity import derive

CLAIM = 30
PUNCTUAL = 180  # a trigger that comes "each minute" may drift past one
CATCH_UP = DAY


class Tick(NamedTuple):
    entry: Entry
    at: datetime | None = None
    receipt: Receipt | None = None
    error: Exception | None = None  # set: it is tried again at the next run


def run_due() -> list[Tick]:
    """Dispatch what is due and not yet dispatched. One entry's error does not stop the others."""
    ticks = []
    for entry in entries():
        try:
            for tick in _run(entry):
                log.info("Scheduled %s for %s.", entry.name, tick.at)
                ticks.append(tick)
        except Exception as error:  # `group_key()` and `unique_key()` are the app's code
            is_ours = isinstance(error, SqsJobsError)
            log.error("%s was not scheduled. %s", entry.name, error, exc_info=not is_ours)
            ticks.append(Tick(entry, error=error))
    return ticks


class Scheduler:
    """For a process that stays: call `poll` often, and it runs the schedule once a minute."""

    PAUSE = 0.5

    def __init__(self) -> None:
        self._minute: float | None = None

    def poll(self) -> None:
        before, self._minute = self._minute, clock.now() // 60
        for tick in run_due() if self._minute != before else ():
            if before is None and isinstance(tick.error, StoreMissing):  # it could never work
                raise tick.error


def _run(entry: Entry) -> Iterator[Tick]:
    store, key = stores.get("The scheduler"), (f"schedule:{entry.id}", "-")
    now, token = clock.now(), str(uuid4())
    ttl = entry.next_at.timestamp() - now + 7 * DAY

    def claim(found: Any) -> Any:
        record = found or {"through": now - 60}  # a new entry begins with this minute
        if record.get("until", 0) > now or not _due(entry, record["through"], now):
            return record
        return {"through": record["through"], "by": token, "until": now + CLAIM}

    if (record := store.update(key, claim, ttl)).get("by") != token:
        return
    through = record["through"]
    try:
        for at in _due(entry, through, now):
            id = derive(entry.id, at.timestamp())
            once = {"chain": {"scheduled": True}}  # a chain's step runs once, however often sent
            prepared = prepare(entry.job, entry.routing, id=id)
            prepared.envelope = prepared.envelope.replace(
                uses=once | (prepared.envelope.uses or {})
            )
            receipt = Receipt(id, send.send_now(prepared))
            through = at.timestamp()
            yield Tick(entry, at, receipt)
    finally:
        store.update(key, lambda found: {"through": through} if found == record else found, ttl)


def _due(entry: Entry, through: float, now: float) -> list[datetime]:
    ticks = entry.ticks_after(max(through, now - CATCH_UP))
    due = list(takewhile(lambda tick: tick.timestamp() <= now, ticks))
    return due if due and now - due[0].timestamp() < PUNCTUAL else due[-1:]
