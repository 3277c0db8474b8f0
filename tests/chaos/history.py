"""What happened in a drill, as typed records.

The jobs, the workers, the faulty servers and the drill itself all append to one ledger file, with
times from the same clock. `History.from_ledger` sorts those entries by kind and by job.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Run:
    """One call of a job's `handle()`."""

    key: str
    attempt: int
    started_at: float
    last_seen_at: float  # The last time at which the run is known to have been working.
    asked_at: float | None = None  # When it asked its rate limit for a start, if it has one.
    finished_at: float | None = None  # None if it raised or was killed.


class Delivery(NamedTuple):
    """A worker, known by its pid, received a message."""

    message_id: str
    worker: int
    at: float


class ProcessDeath(NamedTuple):
    """A job process died or was killed while the job was in it."""

    at: float
    by_outside_sigkill: bool


class Outage(NamedTuple):
    """A time in which the queue's server dropped every connection."""

    began_at: float
    ended_at: float


class BatchCounts(NamedTuple):
    """A batch's status at the end of the drill."""

    total: int
    done: int
    failed: int
    finished: bool


def _dict_of_lists():
    return defaultdict(list)


@dataclass
class History:
    """All that the audit knows. A dict's key is a job's key, unless a comment says otherwise."""

    runs: dict[str, list[Run]] = field(default_factory=_dict_of_lists)
    deliveries: dict[str, list[Delivery]] = field(default_factory=_dict_of_lists)
    process_deaths: dict[str, list[ProcessDeath]] = field(default_factory=_dict_of_lists)
    # When the queue stored the job twice, or stored it and lost the reply to the sender.
    doubled_sends: dict[str, list[float]] = field(default_factory=_dict_of_lists)
    dispatched_at: dict[str, float] = field(default_factory=dict)  # Just before the first call.
    accepted_at: dict[str, float] = field(default_factory=dict)  # For unique jobs, just after it.
    dropped: set[str] = field(default_factory=set)  # The unique jobs that were duplicates.
    worker_killed_at: dict[int, float] = field(default_factory=dict)  # By pid.
    outages: list[Outage] = field(default_factory=list)

    # These are not in the ledger. The drill fills them in once the queues are empty.
    failed: set[str] = field(default_factory=set)
    # By the batch's name.
    batch_counts: dict[str, list[BatchCounts]] = field(default_factory=_dict_of_lists)
    shops_still_locked: list[int] = field(default_factory=list)
    crashed_workers: list[str] = field(default_factory=list)  # The names of their logs.

    @classmethod
    def from_ledger(cls, entries):
        history = cls()
        runs_by_id = {}
        for entry in sorted(entries, key=lambda entry: entry.at):
            key = entry.key
            match entry.what:
                case "started":
                    run = Run(key, entry.attempt, entry.at, entry.at, entry.asked_at)
                    runs_by_id[entry.run] = run
                    history.runs[key].append(run)
                case "working":
                    runs_by_id[entry.run].last_seen_at = entry.at
                case "finished":
                    runs_by_id[entry.run].last_seen_at = entry.at
                    runs_by_id[entry.run].finished_at = entry.at
                case "received":
                    history.deliveries[key].append(Delivery(entry.message_id, entry.pid, entry.at))
                case "process died":
                    death = ProcessDeath(entry.at, entry.by_outside_sigkill)
                    history.process_deaths[key].append(death)
                case "stored twice" | "reply lost":
                    history.doubled_sends[key].append(entry.at)
                case "dispatching":
                    history.dispatched_at[key] = entry.at
                case "accepted":
                    history.accepted_at[key] = entry.at
                case "dropped":
                    history.dropped.add(key)
                case "worker killed":
                    history.worker_killed_at[entry.worker] = entry.at
                case "outage ended":
                    history.outages.append(Outage(entry.began_at, entry.at))
                case _:
                    raise ValueError(f"The ledger has an entry of an unknown kind: {entry}")
        return history

    def first_finish(self, key):
        """Return the first of the job's runs to finish, or None."""
        finished = [run for run in self.runs[key] if run.finished_at is not None]
        return min(finished, key=lambda run: run.finished_at, default=None)

    def finished_before(self, key, moment):
        run = self.first_finish(key)
        return run is not None and run.finished_at <= moment
