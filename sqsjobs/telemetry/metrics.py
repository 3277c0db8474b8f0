"""Counts and durations of runs, by queue and job, for Prometheus and the dashboard's history."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, zip_longest
from typing import Any

# The history stores counts by their position in these two tuples. An outcome may be appended: an
# older release ignores the extra counts, and a newer one takes missing counts as 0.
OUTCOMES = ("done", "released", "retry", "failed", "skipped", "cancelled")
BUCKET_BOUNDS = (
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600
)  # fmt: skip

# A message can name any job, so the number of series is limited. Further jobs share one name.
MAX_SERIES = 500
OTHER_JOBS = "(others)"

Row = list[Any]
"""One series as it is stored: queue, job, counts by outcome, run times and wait times."""


@dataclass(slots=True)
class Histogram:
    """Durations in seconds, with a bucket for each bound and a last one for anything longer."""

    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKET_BOUNDS) + 1))
    total: float = 0
    longest: float = 0

    @property
    def mean(self) -> float:
        """The mean duration, or 0 if there are none."""
        return self.total / max(sum(self.buckets), 1)

    def quantile(self, share: float) -> float:
        """Estimate the duration that this share, from 0 to 1, of all durations are within.

        The estimate assumes that the durations in a bucket are evenly spread.
        """
        rank = share * sum(self.buckets)
        if not rank:
            return 0
        counts_below = [0, *accumulate(self.buckets)]
        index = bisect_left(counts_below, rank) - 1
        edges = (0, *BUCKET_BOUNDS, self.longest)
        low = edges[index]
        high = min(edges[index + 1], self.longest)
        return low + (high - low) * (rank - counts_below[index]) / self.buckets[index]

    def add(self, seconds: float) -> None:
        """Count one duration."""
        self.buckets[bisect_left(BUCKET_BOUNDS, seconds)] += 1
        self.total += seconds
        if seconds > self.longest:
            self.longest = seconds

    def add_stored(self, stored: list[Any]) -> None:
        """Add the durations of another histogram, as its `to_stored` gave them."""
        buckets, total, longest = stored
        pairs = zip_longest(self.buckets, buckets, fillvalue=0)
        self.buckets = [ours + theirs for ours, theirs in pairs]
        self.total += total
        self.longest = max(self.longest, longest)

    def to_stored(self) -> list[Any]:
        """Return the buckets without their trailing zeros, the total and the longest duration."""
        used = max((number for number, count in enumerate(self.buckets, 1) if count), default=0)
        return [self.buckets[:used], round(self.total, 6), round(self.longest, 6)]


@dataclass(slots=True)
class Series:
    """The runs of one job on one queue: how they ended, how long they ran and how long waited."""

    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    ran: Histogram = field(default_factory=Histogram)
    waited: Histogram = field(default_factory=Histogram)

    @property
    def runs(self) -> int:
        """The number of runs, whatever their outcome."""
        return sum(self.outcomes.values())


class RunCounts(dict[tuple[str, str], Series]):
    """A `Series` for each pair of queue and job name, made when it is first used."""

    def __missing__(self, key: tuple[str, str]) -> Series:
        if len(self) >= MAX_SERIES:
            key = (key[0], OTHER_JOBS)
        return self.setdefault(key, Series())

    def count(self, queue: str, report: tuple[str, str, float, float]) -> None:
        """Count one run.

        Args:
            queue: The queue that the job came from.
            report: The job's name, one of `OUTCOMES`, and the seconds that it ran and waited.
        """
        job, outcome, seconds, waited = report
        series = self[queue, job]
        series.outcomes[outcome] += 1
        series.ran.add(seconds)
        series.waited.add(waited)

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> RunCounts:
        """Return the sum of stored rows."""
        counts = cls()
        counts.add_rows(rows)
        return counts

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Add stored rows, which may come from an older or a newer release."""
        for queue, job, outcome_counts, ran, waited, *_ in rows:
            series = self[queue, job]
            for outcome, count in zip(OUTCOMES, outcome_counts, strict=False):
                series.outcomes[outcome] += count
            series.ran.add_stored(ran)
            series.waited.add_stored(waited)

    def to_rows(self) -> list[Row]:
        """Return a row to store for each series."""
        rows = []
        for (queue, job), series in self.items():
            counts = [series.outcomes[outcome] for outcome in OUTCOMES]
            rows.append([queue, job, counts, series.ran.to_stored(), series.waited.to_stored()])
        return rows


def outcome_totals(rows: Iterable[Row]) -> dict[str, int]:
    """Return the number of runs with each outcome, over all the stored rows."""
    totals = dict.fromkeys(OUTCOMES, 0)
    for _queue, _job, outcome_counts, *_ in rows:
        for outcome, count in zip(OUTCOMES, outcome_counts, strict=False):
            totals[outcome] += count
    return totals
