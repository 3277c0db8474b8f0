"""What the drill dispatches, and what it therefore expects. The seed decides all of it."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sqsjobs import DispatchError, batch, chain, dispatch_many
from sqsjobs.errors import ServiceError
from tests.chaos import jobs
from tests.support.ledger import note

DISPATCH_EVERY_S = 0.25


@dataclass
class PlannedBatch:
    """A batch that allows failures. `callbacks` has the keys of `then`, `catch` and `always`."""

    name: str
    members: list[jobs.Quick]
    callbacks: dict[str, str]


@dataclass
class Plan:
    """Every job that may run, and how the jobs depend on each other."""

    # By key. The jobs of a FIFO group are in the order in which they are dispatched.
    jobs: dict[str, "jobs.Quick"] = field(default_factory=dict)
    # For a chain's step or a batch's callback, the keys of the jobs whose end queues it.
    follows: dict[str, list[str]] = field(default_factory=dict)
    batches: list[PlannedBatch] = field(default_factory=list)


class Workload:
    """A random mix of about `size` jobs, with at least one of each kind not in `without`."""

    def __init__(self, size, seed, without=()):
        self.plan = Plan()
        self._random = random.Random(seed)
        # Each item is a plain job, or a function that dispatches something else.
        self._items: list[jobs.Quick | Callable[[], object]] = []

        plain_weights = {
            jobs.Quick: 6000,
            jobs.Async: 1000,
            jobs.Slow: 200,
            jobs.Delayed: 800,
            jobs.Flaky: 500,
            jobs.Releasing: 300,
            jobs.Ordered: 1000,
            jobs.OrderedFlaky: 40,
            jobs.Failing: 100,
            jobs.Hanging: 2,
            jobs.Crashing: 3,
        }
        weights = {
            partial(self._add_plain_job, kind): weight
            for kind, weight in plain_weights.items()
            if not issubclass(kind, tuple(without))
        }
        store_weights = {
            self._add_chain: 100,
            self._add_batch: 20,
            self._add_chain_with_batch: 10,
            self._add_unique_jobs: 30,
            self._add_locked_jobs: 30,
            self._add_limited_jobs: 20,
        }
        weights |= store_weights
        if jobs.LockedHanging not in without:
            weights[self._add_jobs_behind_a_hanging_lock] = 1

        # A small drill too should meet the store's faults with each feature that needs the store.
        for add in [*weights, *store_weights]:
            add()
        while len(self.plan.jobs) < size:
            add = self._random.choices(list(weights), list(weights.values()))[0]
            add()
        self._random.shuffle(self._items)
        for item in self._items:
            if isinstance(item, jobs.Ordered):  # This moves it to the end of the plan.
                self.plan.jobs[item.key] = self.plan.jobs.pop(item.key)

    def dispatch(self, seconds, give_up_at):
        """Dispatch everything at a steady pace over `seconds`, and repeat each call that fails."""
        rounds = round(seconds / DISPATCH_EVERY_S)
        count = len(self._items)
        for number in range(rounds):
            next_round_at = time.monotonic() + DISPATCH_EVERY_S
            items = self._items[count * number // rounds : count * (number + 1) // rounds]
            plain_jobs = [item for item in items if isinstance(item, jobs.Quick)]
            for job in plain_jobs:
                note("dispatching", job.key)
            _repeat_until_accepted(partial(_dispatch_unsent, plain_jobs), give_up_at)
            for item in items:
                if not isinstance(item, jobs.Quick):
                    _repeat_until_accepted(item, give_up_at)
            time.sleep(max(next_round_at - time.monotonic(), 0))

    def _new_job(self, kind, follows=(), **fields):
        job = kind(key=f"job-{len(self.plan.jobs)}", **fields)
        self.plan.jobs[job.key] = job
        if follows:
            self.plan.follows[job.key] = [earlier.key for earlier in follows]
        return job

    def _add_plain_job(self, kind):
        fields = {"account": self._random.randrange(50)} if issubclass(kind, jobs.Ordered) else {}
        self._items.append(self._new_job(kind, **fields))

    def _add_chain(self):
        steps = []
        for kind in self._random.sample([jobs.Quick, jobs.Async, jobs.Slow, jobs.Releasing], 3):
            steps.append(self._new_job(kind, follows=steps[-1:]))
        self._items.append(lambda: chain(*steps).dispatch())

    def _add_batch(self):
        # Every other batch has a member that fails, so that `then` and `catch` are both tested.
        members, options = self._new_batch(with_failure=len(self.plan.batches) % 2 == 0)

        def load():
            # With these keys, a second call goes on from where a failed one stopped.
            with batch(**options).open(key=options["name"]) as opened:
                opened.add(members, key=lambda job: job.key)

        self._items.append(load)

    def _add_chain_with_batch(self):
        first = self._new_job(jobs.Quick)
        members, options = self._new_batch(with_failure=False, follows=[first])
        last = self._new_job(jobs.Quick, follows=members)
        self._items.append(lambda: chain(first, batch(members, **options), last).dispatch())

    def _new_batch(self, with_failure, follows=()):
        """Plan a batch. Return its members, and the other arguments for `batch()`."""
        kinds = [jobs.Quick] * 4 + [jobs.Async, jobs.Slow]
        if with_failure:
            kinds.append(jobs.Failing)
        members = [self._new_job(kind, follows) for kind in kinds]
        failing = [member for member in members if not member.succeeds]
        callbacks = {
            "then": self._new_job(jobs.Quick, follows=members),
            "catch": self._new_job(jobs.Quick, follows=failing),
            "always": self._new_job(jobs.Quick, follows=members),
        }
        name = f"batch-{len(self.plan.batches)}"
        keys = {event: job.key for event, job in callbacks.items()}
        self.plan.batches.append(PlannedBatch(name, members, keys))
        return members, {"name": name, "allow_failures": True, **callbacks}

    def _add_unique_jobs(self):
        shop = self._random.randrange(2)
        for _ in range(4):
            self._items.append(partial(_dispatch_unique, self._new_job(jobs.Unique, shop=shop)))

    def _add_locked_jobs(self):
        lock = self._random.randrange(10)
        self._add_burst([self._new_job(jobs.Locked, lock=lock) for _ in range(4)])

    def _add_jobs_behind_a_hanging_lock(self):
        lock = 100 + len(self.plan.jobs)
        kinds = [jobs.LockedHanging, jobs.Locked, jobs.Locked]
        self._add_burst([self._new_job(kind, lock=lock) for kind in kinds])

    def _add_limited_jobs(self):
        tenant = self._random.randrange(4)
        count = 2 * jobs.RATE_LIMIT
        self._add_burst([self._new_job(jobs.Limited, tenant=tenant) for _ in range(count)])

    def _add_burst(self, burst):
        """These jobs are dispatched together, so that they compete."""
        self._items.append(partial(_dispatch_unsent, burst))


def _dispatch_unsent(unsent):
    """Dispatch the jobs. If that fails, leave in the list only those that were not queued."""
    try:
        dispatch_many(unsent)
    except DispatchError as error:
        not_queued = {job.key for job in [*error.jobs, *error.unread]}
        unsent[:] = [job for job in unsent if job.key in not_queued]
        raise


def _dispatch_unique(job):
    receipt = job.dispatch()
    note("dropped" if receipt.status == "duplicate" else "accepted", job.key)


def _repeat_until_accepted(dispatch, give_up_at):
    while True:
        try:
            dispatch()
            return
        except (DispatchError, ServiceError):
            if time.monotonic() > give_up_at:
                raise
            time.sleep(DISPATCH_EVERY_S)
