"""A limit on how many jobs run at once, for the whole fleet."""

import random
import time
from typing import TypedDict

from sqsjobs._util import clock
from sqsjobs.connections.base import DAY
from sqsjobs.core.execute.control_flow import Wait
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.middleware import shared as records
from sqsjobs.stores.base import Key
from sqsjobs.workflows import locks
from sqsjobs.workflows.identity import derive, key_text
from sqsjobs.workflows.locks import Hold
from sqsjobs.workflows.outages import only_logged

MAX_SLOTS = 500
# Between one waiting job's turn and the next one's. The most bounds how long a free slot is idle.
LEAST_GAP, MOST_GAP = 0.02, 5.0
EASE = 1.25  # a slot is not taken the moment that it comes free


class Lock(TypedDict):
    holds: list[Hold]
    pace: float  # how long a slot has lately been held
    last_turn: float


class WithoutOverlapping:
    """Run at most `slots` jobs of this class and key at once; if `shared`, of whatever class."""

    def __init__(self, key: records.Name = "", slots: int = 1, *, shared: bool = False) -> None:
        self.key, self.shared = key_text(key, "The key of a lock"), shared
        self.slots = records.count(slots, "slots", MAX_SLOTS)

    def __enter__(self) -> None:
        delivery, lingers_until = current_delivery.get(), records.lingers_until()
        patience, gap, turn = records.patience(), 0.0, 0.0

        def take_or_book(found: Lock | None) -> Lock:
            nonlocal gap, turn
            lock: Lock = found or {"holds": [], "pace": 0, "last_turn": 0}
            holds = [each for each in lock["holds"] if locks.binds(each, delivery)]
            if len(holds) < self.slots:
                return lock | {"holds": [*holds, locks.hold(delivery)]}
            now = clock.now()
            pace = max(lock["pace"], now - holds[-1]["since"])
            gap = min(max(pace * EASE / self.slots, LEAST_GAP), MOST_GAP)
            if now + 2 * gap < lingers_until:
                return lock
            turn, gap = max(lock["last_turn"], now) + gap, 0
            if turn > now + patience:  # the pace is a guess, which one stall must not prolong
                turn = now + patience
                return lock
            return lock | {"holds": holds, "last_turn": turn}

        while True:
            lock = records.update(self, self._record(), take_or_book, DAY)
            if any(locks.is_own(each, delivery) for each in lock["holds"]):
                return
            if not gap:  # it has a time to come back
                raise Wait(max(turn - clock.now(), 0))
            time.sleep(random.uniform(0, gap))

    def __exit__(self, *error: object) -> None:
        delivery = current_delivery.get()

        def free(lock: Lock | None) -> Lock | None:
            ours = [each for each in lock["holds"] if locks.is_own(each, delivery)] if lock else []
            if not (lock and ours):  # it expired, and may be another's by now
                return lock
            holds, now = [each for each in lock["holds"] if each not in ours], clock.now()
            if not holds and lock["last_turn"] < now - MOST_GAP:
                return None
            held = now - ours[0]["since"]
            return lock | {"holds": holds, "pace": ((lock["pace"] or held) * 3 + held) / 4}

        with only_logged("A lock is held until it expires."):
            records.update(self, self._record(), free, DAY)

    def _record(self) -> Key:
        job = None if self.shared else current_delivery.get().options.job_name
        return f"overlap:{derive(job, self.key)}", "-"
