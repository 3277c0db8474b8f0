"""Dispatching what is due. Any number of schedulers may do so at once.

A tick is one of the times that an entry's cron expression names. Each entry has a store record that
says up to which time its ticks have been dispatched. A scheduler claims the record, sends the jobs,
and moves that time on. If it dies, its claim expires and another scheduler sends the same ticks.
A tick's job always has the same id and is marked to run once, so sending it again is harmless.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import uuid4

from sqsjobs import stores
from sqsjobs._util import clock, durations
from sqsjobs._util.logs import log
from sqsjobs.connections.base import DAY
from sqsjobs.core import ids
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.dispatch.prepared import Receipt
from sqsjobs.core.execute.run_once import RunOnceState
from sqsjobs.core.stored_names import stored_names
from sqsjobs.errors import SqsJobsError, StoreMissing
from sqsjobs.scheduler.table import Entry, entries
from sqsjobs.stores import keys
from sqsjobs.stores.records import StoredModel

CLAIM_S = 30
# A trigger that comes "each minute" may drift past one, so a tick this late is still on time.
ON_TIME_S = 180
CATCH_UP_S = DAY
MAX_CLOCK_DIFFERENCE_S = 180


class Tick(NamedTuple):
    """What `run_due` did for one entry at one of its times.

    Attributes:
        entry: The schedule's entry.
        at: The time for which the job was dispatched, or None after an error.
        receipt: The job's id and status, or None after an error.
        error: Why the entry could not be dispatched. It is tried again at the next run.
    """

    entry: Entry
    at: datetime | None = None
    receipt: Receipt | None = None
    error: Exception | None = None


class EntryProgress(StoredModel):
    """The store record of one entry."""

    model_config = stored_names(dispatched_through="through", claim="by", claimed_until="until")

    dispatched_through: float
    claim: str | None = None  # The token of the scheduler that is dispatching now.
    claimed_until: float = 0

    def to_stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def without_claim(self, dispatched_through: float) -> "EntryProgress":
        """Return the record with this time, free for any scheduler to claim."""
        return self.replace(dispatched_through=dispatched_through, claim=None, claimed_until=0)


def run_due() -> list[Tick]:
    """Dispatch each job whose time has come, unless another scheduler has done so.

    Returns:
        What was dispatched. An entry's error is logged and returned, and does not stop the others.

    Example:
        for tick in scheduler.run_due():
            print(tick.entry.name, tick.error or tick.at)
    """
    ticks = []
    for entry in entries():
        try:
            for tick in _dispatch_due_ticks(entry):
                log.info("Scheduled %s for %s.", entry.name, tick.at)
                ticks.append(tick)
        except Exception as error:  # `group_key()` and `unique_key()` are the app's code.
            needs_traceback = not isinstance(error, SqsJobsError)
            log.error("%s was not scheduled. %s", entry.name, error, exc_info=needs_traceback)
            ticks.append(Tick(entry, error=error))
    return ticks


class Scheduler:
    """Runs the schedule once a minute, in a process that stays up.

    Example:
        scheduler = Scheduler()
        while True:
            scheduler.poll()
            time.sleep(scheduler.PAUSE)
    """

    PAUSE = 0.5
    """The seconds to wait between calls of `poll`."""

    def __init__(self) -> None:
        self._last_minute: float | None = None

    def poll(self) -> None:
        """Call `run_due`, unless this scheduler has already done so in this minute.

        Raises:
            StoreMissing: On the first call, if there is no store. The schedule could never run.
        """
        minute = clock.now() // 60
        if minute == self._last_minute:
            return
        is_first_call = self._last_minute is None
        self._last_minute = minute
        for tick in run_due():
            if is_first_call and isinstance(tick.error, StoreMissing):
                raise tick.error


def _dispatch_due_ticks(entry: Entry) -> Iterator[Tick]:
    store = stores.get("The scheduler")
    key = keys.schedule_entry(entry.id)
    now = clock.now()
    ttl = entry.next_at.timestamp() - now + keys.SCHEDULE_TTL_AFTER_NEXT_RUN
    token = str(uuid4())

    def claim(progress: EntryProgress | None) -> EntryProgress:
        # A new entry begins with the current minute.
        progress = progress or EntryProgress(dispatched_through=now - 60)
        progress = _not_in_the_future(progress, entry, now)
        if progress.claimed_until > now or not _due_times(entry, progress.dispatched_through, now):
            return progress
        return progress.replace(claim=token, claimed_until=now + CLAIM_S)

    claimed = EntryProgress.update(store, key, claim, ttl)
    if not claimed or claimed.claim != token:
        return
    dispatched_through = claimed.dispatched_through

    def release(progress: EntryProgress | None) -> EntryProgress | None:
        if progress and progress.claim == token:
            return progress.without_claim(dispatched_through)
        return progress

    try:
        for at in _due_times(entry, dispatched_through, now):
            receipt = _send(entry, at)
            dispatched_through = at.timestamp()
            yield Tick(entry, at, receipt)
    finally:
        EntryProgress.update(store, key, release, ttl)


def _not_in_the_future(progress: EntryProgress, entry: Entry, now: float) -> EntryProgress:
    """Set back a record that was written by a fast clock, as it would silence the entry.

    If it is this clock that is wrong, the ticks that are then sent again do not run again.
    """
    ahead_by = max(progress.dispatched_through, progress.claimed_until - CLAIM_S) - now
    if ahead_by <= MAX_CLOCK_DIFFERENCE_S:
        return progress
    log.warning(
        "The schedule of %s was last run by a clock that is at least %s ahead of this one. "
        "It goes on from now. Check the clocks of the hosts that run the scheduler.",
        entry.name,
        durations.show(round(ahead_by)),
    )
    return progress.without_claim(min(progress.dispatched_through, now - ON_TIME_S))


def _send(entry: Entry, at: datetime) -> Receipt:
    job_id = ids.derive(entry.id, at.timestamp())
    prepared = prepare(entry.job, entry.routing, id=job_id)
    prepared.envelope = RunOnceState().put_in(prepared.envelope)
    return Receipt(job_id, send.send_now(prepared))


def _due_times(entry: Entry, dispatched_through: float, now: float) -> list[datetime]:
    """Return all the ticks that are due if they are on time, and after a gap only the latest."""
    ticks = entry.ticks_after(max(dispatched_through, now - CATCH_UP_S))
    due = list(takewhile(lambda tick: tick.timestamp() <= now, ticks))
    are_on_time = due and now - due[0].timestamp() < ON_TIME_S
    return due if are_on_time else due[-1:]
