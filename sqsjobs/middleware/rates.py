"""`RateLimited`: a rate limit that all workers share.

A job may start if fewer than `limit` jobs have started in the last `per` seconds. That rule alone
keeps the limit, and it is checked every time that a job arrives.

The rest of this module only decides when a job that was refused should come back. It reserves a
time after those of the jobs that already wait, so that they do not all return at once. Nothing
tells the limit when a waiting job is cancelled, so its reservation stays. Reservations therefore
reach only a short way past the time when the limit next has room: a minute for a new job, and 15
minutes for one that has waited before. A job that gets none comes back within that time.
"""

import random
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.durations import Duration
from sqsjobs.core import ids
from sqsjobs.core.execute.control_flow import Wait
from sqsjobs.core.execute.delivery import Delivery, current_delivery
from sqsjobs.core.stored_names import stored_names
from sqsjobs.middleware import limits
from sqsjobs.stores import keys
from sqsjobs.stores.base import Store
from sqsjobs.stores.records import StoredModel

GROUPS_PER_PERIOD = 40  # Starts are counted in groups, which keeps the record small.
SPACING_FACTOR = 1.05  # Queues are not punctual, so reservations leave some room.
NEW_JOB_HORIZON_S = 60
MOST_RESERVED_AT_ONCE = 100


class StartGroup(NamedTuple):
    """Starts that were close together. They all count until the last one is `per` seconds old."""

    first_at: float
    last_at: float
    size: int


class RateUsage(StoredModel):
    """The record of one limit."""

    model_config = stored_names(reservations="booked", last_reserved_time="last_turn")

    starts: tuple[StartGroup, ...] = ()  # The oldest is first.
    reservations: int = 0  # How many were made since there was last none in the future.
    last_reserved_time: float = 0


class RateLimited:
    """Start at most `limit` jobs in any `per` seconds. The others wait, and spend no try.

    Jobs of any class share the allowance if their `key`, `limit` and `per` are the same.

    Args:
        key: Text, an int or a UUID.
        limit: How many jobs may start.
        per: Seconds or a timedelta.

    Raises:
        DefinitionError: An argument is not valid.

    Example:
        def middleware(self):
            return [RateLimited(self.tenant, limit=50, per=60)]
    """

    def __init__(self, key: ids.UserKey, limit: int, per: Duration = 1) -> None:
        self.limit = limits.checked_count(limit, "limit")
        self.per = limits.checked_period(per, "per")
        key_text = ids.key_text(key, "The key of a limit")
        self._store_key = keys.rate_limit(ids.derive(key_text, limit, self.per))

    def __enter__(self) -> None:
        delivery = current_delivery.get()
        store = stores.get("RateLimited")
        spares = _spare_reservations(store, self._store_key)
        is_new = not delivery.envelope.due_at
        return_at = spares.take() if is_new else None
        if return_at is None:
            request = _StartRequest(self.limit, self.per, delivery)
            if is_new:
                request.reservations_wanted = spares.how_many_to_reserve()
                request.horizon = NEW_JOB_HORIZON_S
            if request.try_to_start(store, self._store_key):
                return
            spares.keep_all_but_first(request.reserved_times)
            return_at = request.return_at()
        raise Wait(max(return_at - clock.now(), 0))

    def __exit__(self, *error: object) -> None:
        pass


class _StartRequest:
    """One run's attempt to start, and otherwise to reserve a time."""

    def __init__(self, limit: int, per: float, delivery: Delivery) -> None:
        self.reservations_wanted = 1
        self.horizon: float = limits.LONGEST_RECHECK_S
        self.reserved_times: list[float] = []
        self._limit = limit
        self._per = per
        self._may_sleep_until = limits.may_sleep_until(delivery)
        self._has_room_at: float | None = None  # None means that the start was counted.

    def try_to_start(self, store: Store, key: keys.Key) -> bool:
        """Return True if the job may start, which has then been counted."""
        ttl = self._per + keys.RATE_LIMIT_TTL_AFTER_PERIOD
        while True:
            with limits.one_thread_at_a_time(key):
                RateUsage.update(store, key, self._change, ttl)
            if self._has_room_at is None:
                return True
            if self._has_room_at >= self._may_sleep_until:
                return False
            time.sleep(max(self._has_room_at - clock.now(), 0))

    def return_at(self) -> float:
        """Return when a job that was refused should come back."""
        if self.reserved_times:
            return self.reserved_times[0]
        return (self._has_room_at or 0) + self.horizon * random.uniform(0.5, 1)

    def _change(self, usage: RateUsage | None) -> RateUsage:
        usage = usage or RateUsage()
        now = clock.now()
        self.reserved_times = []
        starts = tuple(group for group in usage.starts if group.last_at + self._per > now)
        if sum(group.size for group in starts) < self._limit:
            self._has_room_at = None
            return usage.replace(starts=self._with_start(starts, now))

        self._has_room_at = starts[0].last_at + self._per
        if self._has_room_at < self._may_sleep_until:
            return usage
        already_reserved = usage.reservations if usage.last_reserved_time > now else 0
        reserved_time = usage.last_reserved_time
        for position in range(already_reserved, already_reserved + self.reservations_wanted):
            reserved_time = self._time_for(position, reserved_time, starts)
            if reserved_time > self._has_room_at + self.horizon:
                break
            self.reserved_times.append(reserved_time)
        if not self.reserved_times:
            return usage
        return usage.replace(
            starts=starts,
            reservations=already_reserved + len(self.reserved_times),
            last_reserved_time=self.reserved_times[-1],
        )

    def _with_start(self, starts: Sequence[StartGroup], now: float) -> tuple[StartGroup, ...]:
        now = round(now + 0.0005, 3)  # This rounds up, so that a start never stops counting early.
        if starts and now - starts[-1].first_at < self._per / GROUPS_PER_PERIOD:
            latest = starts[-1]
            grown = StartGroup(latest.first_at, max(latest.last_at, now), latest.size + 1)
            return (*starts[:-1], grown)
        return (*starts, StartGroup(now, now, 1))

    def _time_for(self, position: int, previous_time: float, starts: Sequence[StartGroup]) -> float:
        """Return the time for the waiting job at this position, counted from 0.

        Each of the first `limit` jobs comes when one of the recent starts stops counting. The rest
        follow a period later, evenly spaced.
        """
        starts_so_far = 0
        for group in starts:
            starts_so_far += group.size
            if starts_so_far > position:
                return max(group.last_at + self._per, previous_time)
        evenly_spaced = previous_time + self._per * SPACING_FACTOR / self._limit
        if position == self._limit:
            return max(evenly_spaced, starts[0].last_at + self._per * (1 + SPACING_FACTOR))
        return evenly_spaced


class _SpareReservations:
    """Times that this process reserved ahead in a burst, so that not every job needs a write."""

    def __init__(self) -> None:
        self._times: deque[float] = deque()
        self._reserved_in_burst = 0
        self._burst_ends_at = 0.0

    def take(self) -> float | None:
        """Return a spare time that has not passed, if there is one."""
        with suppress(IndexError):
            while True:
                spare = self._times.popleft()
                if spare >= clock.now():
                    return spare
        return None

    def how_many_to_reserve(self) -> int:
        """Return a tenth of what the burst has needed so far, so that few are left unused."""
        if self._burst_ends_at < clock.now():
            self._reserved_in_burst = 0
        return min(self._reserved_in_burst // 10 + 1, MOST_RESERVED_AT_ONCE)

    def keep_all_but_first(self, reserved_times: Sequence[float]) -> None:
        """Keep these times for the next jobs. The first is for the job that reserved them."""
        if reserved_times:
            self._reserved_in_burst += len(reserved_times)
            self._burst_ends_at = reserved_times[-1]
            self._times.extend(reserved_times[1:])


@lru_cache(1024)
def _spare_reservations(store: Store, key: keys.Key) -> _SpareReservations:
    return _SpareReservations()
