"""A rate limit for the whole fleet.

A job may start if fewer than `limit` started in the last `per` seconds. One that may not books a
turn at the end of the line and goes back to the queue until then. It is asked again when it comes
back, so a backlog of turns that have all come due cannot break the limit.
"""

import time
from contextlib import suppress
from typing import TypedDict

from sqsjobs import clock, stores
from sqsjobs.connections.base import DAY
from sqsjobs.core.context import current_job
from sqsjobs.core.signals import Wait
from sqsjobs.durations import Duration
from sqsjobs.middleware import shared
from sqsjobs.workflows.identity import derive, key_text
from sqsjobs.workflows.outages import waiting_out

GRAIN = 40  # starts are counted in groups, each of at most this part of the period
EASE = 1.05  # turns are this much further apart than the limit needs, as queues are unpunctual
LARGEST_BLOCK = 100

# In a long line a process books turns by the block, and for a second gives them to new jobs.
_spare: dict[object, tuple[float, list[float]]] = {}


class Usage(TypedDict):
    starts: list[list[float]]  # oldest first: a group's first and last start, and how many
    booked: int  # turns given since the line was last empty
    last_turn: float


class RateLimited:
    """Start at most `limit` jobs with this key in any `per` seconds, of whatever class."""

    def __init__(self, key: shared.Name, limit: int, per: Duration = 1) -> None:
        self.limit, self.per = shared.count(limit, "limit"), shared.period(per, "per")
        self._key = f"rate:{derive(key_text(key, 'The key of a limit'), limit, self.per)}", "-"

    def __enter__(self) -> None:
        with waiting_out():
            turn = self._spare_turn() or self._ask()
        if turn:
            raise Wait(max(turn - clock.now(), 0))

    def __exit__(self, *error: object) -> None:
        pass

    def _spare_turn(self) -> float | None:
        good_until, turns = _spare.get(self._line(), (0, []))
        if current_job().delivery.envelope.due_at or time.monotonic() > good_until:
            return None
        with suppress(IndexError):
            return turns.pop(0)
        return None

    def _ask(self) -> float | None:
        """None if the job may start, else when to come back."""
        turns: list[float] = []
        is_new = not current_job().delivery.envelope.due_at

        def start_or_book(found: Usage | None) -> Usage:
            now = clock.now()
            usage: Usage = found or {"starts": [], "booked": 0, "last_turn": 0}
            starts = [group for group in usage["starts"] if group[1] + self.per > now]
            turns.clear()
            if sum(group[2] for group in starts) < self.limit:
                return usage | {"starts": self._with_start(starts, now)}
            booked, turn = usage["booked"], usage["last_turn"]
            if turn <= now:
                booked = 0
            block = min((booked - self.limit) // 10, LARGEST_BLOCK) if is_new else 1
            for place in range(booked, booked + max(block, 1)):
                turns.append(turn := self._turn(starts, place, turn))
            return {"starts": starts, "booked": booked + len(turns), "last_turn": turn}

        shared.update(self, self._key, start_or_book, self.per + DAY)
        if turns[1:]:
            if len(_spare) > 1000:
                _spare.clear()
            _spare[self._line()] = time.monotonic() + 1, turns[1:]
        return turns[0] if turns else None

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

    def _line(self) -> object:
        return stores.get("RateLimited"), self._key
