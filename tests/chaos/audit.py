"""The rules by which a drill passes or fails.

Each rule is given the `Plan` and the `History`, and yields whatever broke it: mostly jobs' keys.
"""

from collections import defaultdict
from itertools import pairwise

from tests.chaos import jobs
from tests.chaos.history import BatchCounts
from tests.chaos.reruns import explain_reruns


def lost(plan, history):
    """Every job that was queued has finished, or is listed as failed."""
    callbacks = {key for batch in plan.batches for key in batch.callbacks.values()}
    for key in plan.jobs:
        if key in callbacks or key in history.dropped:
            continue
        if not history.first_finish(key) and key not in history.failed:
            yield key


def ran_early(plan, history):
    """No job starts before its delay or its backoff is over."""
    for key, job in plan.jobs.items():
        first_start_of_attempt = {}
        for run in history.runs[key]:
            first_start_of_attempt.setdefault(run.attempt, run.started_at)
        starts = [at for _, at in sorted(first_start_of_attempt.items())]
        cut_delay = job.delay and starts and min(starts) < history.dispatched_at[key] + job.delay
        cut_backoff = any(later < at + jobs.RETRY_DELAY_S for at, later in pairwise(starts))
        if cut_delay or cut_backoff:
            yield key


def healthy_but_failed(plan, history):
    """No fault, in the store or anywhere else, fails a job that would have succeeded."""
    for key, job in plan.jobs.items():
        if job.succeeds and key in history.failed:
            yield key


def spent_a_try_unfairly(plan, history):
    """Only a job's own errors spend its tries, and a SIGKILL of the process that it is in."""
    for key, job in plan.jobs.items():
        kills = sum(death.by_outside_sigkill for death in history.process_deaths[key])
        if any(run.attempt > job.planned_tries + kills for run in history.runs[key]):
            yield key


def ran_again_without_cause(plan, history):
    """A job that has finished runs again only for a cause that `reruns.py` finds on record."""
    for key in plan.jobs:
        if None in explain_reruns(plan, history, key):
            yield key


def broke_fifo_order(plan, history):
    """A FIFO job may run twice in a row, but never once a later job of its group has started."""
    next_start_in_group = {}
    for key, job in reversed(plan.jobs.items()):
        if not isinstance(job, jobs.Ordered) or not history.runs[key]:
            continue
        runs = history.runs[key]
        next_start = next_start_in_group.get(job.account, float("inf"))
        if any(run.last_seen_at > next_start for run in runs):
            yield key
        next_start_in_group[job.account] = min(next_start, runs[0].started_at)


def ran_before_its_turn(plan, history):
    """A chain's step or a batch's callback starts only after the jobs that it follows."""
    for key, earlier_keys in plan.follows.items():
        if not history.runs[key]:
            continue
        started_at = history.runs[key][0].started_at
        if not all(_ended_before(plan, history, earlier, started_at) for earlier in earlier_keys):
            yield key


def wrong_batch_callbacks(plan, history):
    """`always` runs for every batch, `catch` if a member failed, and `then` if none did."""
    for batch in plan.batches:
        all_succeed = all(member.succeeds for member in batch.members)
        expected = {"always", "then" if all_succeed else "catch"}
        ran = {event for event, key in batch.callbacks.items() if history.first_finish(key)}
        if ran != expected:
            yield batch.name


def wrong_batch_counts(plan, history):
    """Each batch has finished, and has counted each member exactly once."""
    for batch in plan.batches:
        total = len(batch.members)
        done = sum(member.succeeds for member in batch.members)
        # A chain that had to be dispatched again may have made a second batch of the same name.
        if set(history.batch_counts[batch.name]) != {BatchCounts(total, done, total - done, True)}:
            yield batch.name


def overlapped(plan, history):
    """No job starts while another with the same lock is still working."""
    for runs in _runs_grouped_by(plan, history, jobs.Locked, "lock"):
        busy_until = 0
        for run in runs:
            if run.started_at < busy_until:
                yield run.key
            busy_until = max(busy_until, run.last_seen_at)


def broke_uniqueness(plan, history):
    """A unique job is accepted only once the one before it has finished. A duplicate never runs."""
    previous_of_shop = {}
    for key, accepted_at in history.accepted_at.items():
        shop = plan.jobs[key].shop
        previous = previous_of_shop.get(shop)
        if previous and not history.finished_before(previous, accepted_at):
            yield key
        previous_of_shop[shop] = key
    yield from (key for key in history.dropped if history.runs[key])


def unique_lock_left_held(plan, history):
    """Once every job has ended, every unique lock is free."""
    yield from history.shops_still_locked


def broke_rate_limit(plan, history):
    """No period holds more admissions than the limit.

    A run is admitted between `asked_at` and `started_at`. So the limit is surely broken if too
    many runs have both of those times within one period.
    """
    for runs in _runs_grouped_by(plan, history, jobs.Limited, "tenant"):
        for first in runs:
            period_end = first.asked_at + jobs.RATE_PERIOD_S
            admitted = sum(
                first.asked_at <= run.asked_at and run.started_at < period_end for run in runs
            )
            if admitted > jobs.RATE_LIMIT:
                yield first.key


def worker_crashed(plan, history):
    """No worker exits unless the drill tells it to."""
    yield from history.crashed_workers


def ran_more_than_planned(plan, history):
    """Deploys alone repeat no run at all, not even one that had not finished."""
    for key, job in plan.jobs.items():
        if len(history.runs[key]) > job.planned_tries + job.planned_releases:
            yield key


RULES = [
    lost,
    ran_early,
    healthy_but_failed,
    spent_a_try_unfairly,
    ran_again_without_cause,
    broke_fifo_order,
    ran_before_its_turn,
    wrong_batch_callbacks,
    wrong_batch_counts,
    overlapped,
    broke_uniqueness,
    unique_lock_left_held,
    broke_rate_limit,
    worker_crashed,
]
RULES_FOR_DEPLOYS_ALONE = [*RULES, ran_more_than_planned]


def audit(plan, history, rules):
    """Return what broke each rule, by the rule's name."""
    return {rule.__name__: list(rule(plan, history)) for rule in rules}


def _ended_before(plan, history, key, moment):
    job = plan.jobs[key]
    if job.succeeds:
        return history.finished_before(key, moment)
    # A SIGKILL can spend a try before the run has written its start to the ledger.
    tries = sum(death.at <= moment for death in history.process_deaths[key])
    tries += sum(run.started_at <= moment for run in history.runs[key])
    return tries >= job.planned_tries


def _runs_grouped_by(plan, history, kind, field):
    """Return the runs of that kind of job, in order, as one list for each value of the field."""
    groups = defaultdict(list)
    for key, job in plan.jobs.items():
        if isinstance(job, kind):
            groups[getattr(job, field)] += history.runs[key]
    return [sorted(runs, key=lambda run: run.started_at) for runs in groups.values()]
