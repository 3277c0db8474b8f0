"""Holding the ledger against the promises."""

from collections import defaultdict
from itertools import pairwise

from tests.chaos.jobs import PAUSE, RUNS, Doomed, Ordered


def audit(jobs, sent_at, entries, failed):
    """The keys of the jobs in each kind of trouble. `failed` holds the keys listed as failed."""
    starts, done = defaultdict(list), set()
    for entry in entries:
        starts[entry.key].append(entry) if entry.what == "start" else done.add(entry.key)
    healthy = [job for job in jobs if not isinstance(job, Doomed)]
    return {
        "lost": [job.key for job in jobs if job.key not in done and job.key not in failed],
        "early": [job.key for job in jobs if _ran_early(job, sent_at[job.key], starts[job.key])],
        "healthy but failed": [job.key for job in healthy if job.key in failed],
        "out of order": _out_of_order(jobs, entries),
        "repeated": [job.key for job in jobs if len(starts[job.key]) > RUNS.get(type(job), 1)],
        "charged": [
            job.key
            for job in healthy
            if any(start.attempts > RUNS.get(type(job), 1) for start in starts[job.key])
        ],
    }


def _ran_early(job, sent_at, starts):
    first_of_attempt = {start.attempts: start.at for start in reversed(starts)}
    times = [at for _, at in sorted(first_of_attempt.items())]
    too_soon = any(later < earlier + PAUSE for earlier, later in pairwise(times))
    return too_soon or any(start.at < sent_at + (job.delay or 0) for start in starts)


def _out_of_order(jobs, entries):
    """A job may run twice in a row, but no part of it after a later job of its group began."""
    latest, late = {}, []
    for entry in entries:
        if isinstance(job := jobs[entry.key], Ordered):
            if job.key < latest.setdefault(job.group_key(), job.key):
                late.append(job.key)
            latest[job.group_key()] = max(job.key, latest[job.group_key()])
    return late
