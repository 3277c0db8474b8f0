"""Runs, counted by queue and job."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, starmap, zip_longest
from operator import add
from typing import Any

# Both orders are part of the stored format.
OUTCOMES = "done", "released", "retry", "failed"
BOUNDS = 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600

MAX_SERIES = 500  # a message can name any job
OTHERS = "(others)"


@dataclass(slots=True)
class Times:
    """A histogram of seconds. The last bucket is for those past all the bounds."""

    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    total: float = 0
    longest: float = 0

    @property
    def mean(self) -> float:
        return self.total / max(sum(self.buckets), 1)

    def quantile(self, share: float) -> float:
        """An estimate, which takes the times in a bucket to be evenly spread."""
        rank, below = share * sum(self.buckets), [0, *accumulate(self.buckets)]
        if not rank:
            return 0
        index = bisect_left(below, rank) - 1
        low, high = (0, *BOUNDS)[index], min((*BOUNDS, self.longest)[index], self.longest)
        return low + (high - low) * (rank - below[index]) / self.buckets[index]

    def add(self, seconds: float) -> None:
        self.buckets[bisect_left(BOUNDS, seconds)] += 1
        self.total += seconds
        if seconds > self.longest:
            self.longest = seconds

    def absorb(self, buckets: list[int], total: float, longest: float) -> None:
        self.buckets = list(starmap(add, zip_longest(self.buckets, buckets, fillvalue=0)))
        self.total, self.longest = self.total + total, max(self.longest, longest)

    def dump(self) -> list[Any]:
        used = max((place for place, count in enumerate(self.buckets, 1) if count), default=0)
        return [self.buckets[:used], round(self.total, 6), round(self.longest, 6)]


@dataclass(slots=True)
class Series:
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    ran: Times = field(default_factory=Times)
    waited: Times = field(default_factory=Times)

    @property
    def runs(self) -> int:
        return sum(self.outcomes.values())

    def absorb(self, outcomes: list[int], ran: list[Any], waited: list[Any]) -> None:
        for outcome, count in zip(OUTCOMES, outcomes, strict=False):
            self.outcomes[outcome] += count
        self.ran.absorb(*ran)
        self.waited.absorb(*waited)


class RunCounts(dict[tuple[str, str], Series]):
    def __missing__(self, key: tuple[str, str]) -> Series:
        return self.setdefault(key if len(self) < MAX_SERIES else (key[0], OTHERS), Series())

    def count(self, queue: str, report: tuple[str, str, float, float]) -> None:
        job, outcome, seconds, waited = report
        series = self[queue, job]
        series.outcomes[outcome] += 1
        series.ran.add(seconds)
        series.waited.add(waited)

    def absorb(self, rows: Iterable[list[Any]]) -> RunCounts:
        """Add what `dump` gave."""
        for queue, job, outcomes, ran, waited, *_ in rows:
            self[queue, job].absorb(outcomes, ran, waited)
        return self

    def dump(self) -> list[list[Any]]:
        return [
            [*key, list(series.outcomes.values()), series.ran.dump(), series.waited.dump()]
            for key, series in self.items()
        ]
