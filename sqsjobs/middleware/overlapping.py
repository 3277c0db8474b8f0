"""`WithoutOverlapping`: a limit, shared by all workers, on how many jobs run at once.

One record lists the holds on a key's slots (see `core/execute/holds.py`). A slot must stay held
until all of the run's work has stopped:

- A run that returns or raises by itself releases its slot as it leaves the middleware.
- A run that is interrupted, as by a timeout, may have left threads or subprocesses at work, so it
  keeps its slot. The runtime kills its process with all that it started, and settles the job in
  another process. There `OverlapCleanup` finds the run's note, and releases the slot.

A job that finds no free slot is given a time to come back. These times are spaced about as far
apart as slots have lately come free, so that waiting jobs do not all return at once.
"""

import random
import time
from collections.abc import Callable
from functools import partial

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.core import ids
from sqsjobs.core.execute.control_flow import Wait
from sqsjobs.core.execute.delivery import Delivery, current_delivery
from sqsjobs.core.execute.holds import Hold, Renewal, release_later
from sqsjobs.core.execute.outcomes import Outcome
from sqsjobs.core.extensions import Extension
from sqsjobs.core.stored_names import stored_names
from sqsjobs.errors import SqsJobsError
from sqsjobs.middleware import limits
from sqsjobs.stores import keys
from sqsjobs.stores.records import StoredModel

MAX_SLOTS = 500
SHORTEST_SPACING_S = 0.02
LONGEST_SPACING_S = 5.0  # This bounds how long a free slot stays idle while jobs wait.
SPACING_FACTOR = 1.25  # A slot is not taken at the very moment when it comes free.

# The name under which `OverlapCleanup` is registered. Its note lists the digests of a run's locks.
_EXTENSION = "overlap"


class OverlapLock(StoredModel):
    """The record of one key."""

    model_config = stored_names(usual_hold_seconds="pace", last_return_at="last_turn")

    holds: tuple[Hold, ...] = ()
    usual_hold_seconds: float = 0
    last_return_at: float = 0  # The latest time that a waiting job was told to come back.


class WithoutOverlapping:
    """Run at most `slots` jobs of this class and key at once. The others wait, and spend no try.

    Args:
        key: Text, an int or a UUID. Jobs with different keys do not hold each other back.
        slots: How many may run at once, from 1 to 500.
        shared: Share the key with every other class that says so too.

    Raises:
        DefinitionError: An argument is not valid.

    Example:
        def middleware(self):
            return [WithoutOverlapping(self.account_id)]
    """

    def __init__(self, key: ids.UserKey = "", slots: int = 1, *, shared: bool = False) -> None:
        self.key = ids.key_text(key, "The key of a lock")
        self.slots = limits.checked_count(slots, "slots", MAX_SLOTS)
        self.shared = shared

    def __enter__(self) -> None:
        delivery = current_delivery.get()
        digest = self._digest(delivery)
        # The note comes first, so that there is no moment at which a kill would leave no trace.
        _note_lock(delivery, digest)
        try:
            hold = _SlotRequest(delivery, self.slots).take_or_wait(digest)
        except Wait:
            _forget_lock(delivery, digest)
            raise
        # One instance may serve several jobs at once, so the renewal is kept with the delivery.
        if digest not in delivery.cache:
            delivery.cache[digest] = Renewal(hold, partial(_extend_hold, delivery, digest))

    def __exit__(self, *error: object) -> None:
        delivery = current_delivery.get()
        if not delivery.runtime.was_interrupted:
            _release(delivery, self._digest(delivery))

    def _digest(self, delivery: Delivery) -> str:
        return ids.derive(None if self.shared else delivery.options.job_name, self.key)


class OverlapCleanup(Extension):
    """Releases the slots that a run could not release itself."""

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        for digest in delivery.notes.get(_EXTENSION, ()):
            _release(delivery, digest)


class _SlotRequest:
    """One run's attempt to take a slot."""

    def __init__(self, delivery: Delivery, slots: int) -> None:
        self._delivery = delivery
        self._slots = slots
        self._may_sleep_until = limits.may_sleep_until(delivery)
        self._longest_wait = limits.recheck_delay(delivery)
        # If there is no free slot, `_change` leaves its answer in these.
        self._sleep_for = 0.0
        self._return_at = 0.0

    def take_or_wait(self, digest: str) -> Hold:
        """Return the hold that was taken, or raise `Wait`."""
        while True:
            lock = _update(digest, self._change)
            hold = _own_hold(lock, self._delivery)
            if hold:
                return hold
            if not self._sleep_for:
                raise Wait(max(self._return_at - clock.now(), 0))
            time.sleep(random.uniform(0, self._sleep_for))

    def _change(self, lock: OverlapLock | None) -> OverlapLock:
        lock = lock or OverlapLock()
        holds = tuple(hold for hold in lock.holds if hold.blocks(self._delivery))
        if len(holds) < self._slots:
            return lock.replace(holds=(*holds, Hold.starting_now(self._delivery)))

        now = clock.now()
        hold_seconds = max(lock.usual_hold_seconds, now - holds[-1].since)
        spacing = hold_seconds * SPACING_FACTOR / self._slots
        spacing = min(max(spacing, SHORTEST_SPACING_S), LONGEST_SPACING_S)
        if now + 2 * spacing < self._may_sleep_until:
            self._sleep_for = spacing
            return lock

        self._sleep_for = 0
        self._return_at = max(lock.last_return_at, now) + spacing
        if self._return_at > now + self._longest_wait:
            # The spacing is only a guess. One slow run must not leave a long wait behind it.
            self._return_at = now + self._longest_wait
            return lock
        return lock.replace(holds=holds, last_return_at=self._return_at)


def _extend_hold(delivery: Delivery, digest: str, until: float) -> None:
    def extend(lock: OverlapLock | None) -> OverlapLock | None:
        own = _own_hold(lock, delivery)
        if not lock or not own:
            return lock
        holds = [hold.replace(until=until) if hold is own else hold for hold in lock.holds]
        return lock.replace(holds=tuple(holds))

    _update(digest, extend)


def _release(delivery: Delivery, digest: str) -> None:
    def without_own_hold(lock: OverlapLock | None) -> OverlapLock | None:
        own = _own_hold(lock, delivery)
        if not lock or not own:  # It expired, and the slot may be another job's by now.
            return lock
        now = clock.now()
        others = tuple(hold for hold in lock.holds if hold is not own)
        if not others and lock.last_return_at < now - LONGEST_SPACING_S:
            return None
        held_for = now - own.since
        moving_average = ((lock.usual_hold_seconds or held_for) * 3 + held_for) / 4
        return lock.replace(holds=others, usual_hold_seconds=moving_average)

    renewal: Renewal | None = delivery.cache.pop(digest, None)
    if renewal:
        renewal.stop()
    try:
        _update(digest, without_own_hold)
    except SqsJobsError as error:  # The job has run, and this must not change how it ended.
        log.warning("A lock is held until the store answers again. %s", error)
        release = partial(_update, digest, without_own_hold)
        release_later(release, give_up_at=Hold.starting_now(delivery).until)
    _forget_lock(delivery, digest)


def _own_hold(lock: OverlapLock | None, delivery: Delivery) -> Hold | None:
    holds = lock.holds if lock else ()
    return next((hold for hold in holds if hold.belongs_to(delivery)), None)


def _update(
    digest: str, change: Callable[[OverlapLock | None], OverlapLock | None]
) -> OverlapLock | None:
    key = keys.overlap_lock(digest)
    store = stores.get("WithoutOverlapping")
    with limits.one_thread_at_a_time(key):
        return OverlapLock.update(store, key, change, keys.OVERLAP_LOCK_TTL)


def _note_lock(delivery: Delivery, digest: str) -> None:
    delivery.leave_note(_EXTENSION, [*delivery.notes.get(_EXTENSION, ()), digest])


def _forget_lock(delivery: Delivery, digest: str) -> None:
    others = [noted for noted in delivery.notes.get(_EXTENSION, ()) if noted != digest]
    delivery.leave_note(_EXTENSION, others or None)
