"""A rate limit for the whole fleet.

A job may start if fewer than `limit` started in the last `per` seconds. One that may not books a
turn at the end of the line and goes back to the queue until then. It is asked again when it comes
back, so a backlog of turns that have all come due cannot break the limit.
"""

import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import TypedDict

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.durations import Duration
from sqsjobs.connections.base import DAY
from sqsjobs.core.execute.control_flow import Wait
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.middleware import shared
from sqsjobs.stores.base import Key, Store
from sqsjobs.workflows.identity import derive, key_text

GRAIN = 40  # starts are counted in groups, each of at most this part of the period
EASE = 1.05  # turns are this much further apart than the limit needs, as queues are unpunctual
LARGEST_BLOCK = 100


class Usage(TypedDict):
    starts: list[list[float]]  # oldest first: a group's first and last start, and how many
    booked: int  # turns given since the line was last empty
    last_turn: float


class _Booked:
    """This process's turns in one line. In a burst it books some ahead, to spare the store."""

    def __init__(self) -> None:
        self.count, self.last = 0, 0.0
        self.spare: deque[float] = deque()

    def take(self) -> float | None:
        with suppress(IndexError):
            while (turn := self.spare.popleft()) < clock.now():
                pass
            return turn
        return None

    def block(self) -> int:
        """A tenth of what it has needed, so that few are left unused."""
        if self.last < clock.now():
            self.count = 0
        return min(self.count // 10 + 1, LARGEST_BLOCK)

    def keep(self, turns: list[float]) -> float:
        self.count, self.last = self.count + len(turns), turns[-1]
        self.spare += turns[1:]
        return turns[0]


@lru_cache(1024)
def _booked(store: Store, key: Key) -> _Booked:
    return _Booked()


class RateLimited:
    """Start at most `limit` jobs with this key in any `per` seconds, of whatever class."""

    def __init__(self, key: shared.Name, limit: int, per: Duration = 1) -> None:
        self.limit, self.per = shared.count(limit, "limit"), shared.period(per, "per")
        self._key = f"rate:{derive(key_text(key, 'The key of a limit'), limit, self.per)}", "-"

    def __enter__(self) -> None:
        booked = _booked(stores.get("RateLimited"), self._key)
        has_waited = bool(current_delivery.get().envelope.due_at)
        turn = None if has_waited else booked.take()
        if not turn:
            if not (turns := self._start_or_book(1 if has_waited else booked.block())):
                return
            turn = booked.keep(turns)
        raise Wait(max(turn - clock.now(), 0))

    def __exit__(self, *error: object) -> None:
        pass

    def _start_or_book(self, block: int) -> list[float]:
        """No turns: the job may start."""
        turns: list[float] = []
        lingers_until, opens_at = shared.lingers_until(), 0.0

        def change(found: Usage | None) -> Usage:
            nonlocal opens_at
            now, opens_at = clock.now(), 0
            usage: Usage = found or {"starts": [], "booked": 0, "last_turn": 0}
            starts = [group for group in usage["starts"] if group[1] + self.per > now]
            turns.clear()
            if sum(group[2] for group in starts) < self.limit:
                return usage | {"starts": self._with_start(starts, now)}
            if (opens_at := starts[0][1] + self.per) < lingers_until:
                return usage
            booked = usage["booked"] if (turn := usage["last_turn"]) > now else 0
            for place in range(booked, booked + block):
                turns.append(turn := self._turn(starts, place, turn))
            return {"starts": starts, "booked": booked + block, "last_turn": turn}

        while True:
            shared.update(self, self._key, change, self.per + DAY)
            if turns or not opens_at:
                return turns
            time.sleep(max(opens_at - clock.now(), 0))

    def _with_start(self, starts: list[list[float]], now: float) -> list[list[float]]:
        now = round(now + 0.0005, 3)
        if starts and now - starts[-1][0] < self.per / GRAIN:
            first, last, count = starts[-1]
            return [*starts[:-1], [first, max(last, now), count + 1]]
        return [*starts, [now, now, 1]]

    def _turn(self, starts: list[list[float]], place: int, previous: float) -> float:
        """The first in line follow the starts that they replace. The rest are evenly spaced."""
        passed = 0.0
        for _, last, count in starts:
            if (passed := passed + count) > place:
                return max(last + self.per, previous)
        earliest = starts[0][1] + self.per * (1 + EASE)
        return max(previous + self.per * EASE / self.limit, earliest if place == self.limit else 0)
