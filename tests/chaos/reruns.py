"""Whether a job that had finished was entitled to run again.

Delivery is at least once, so some faults do cause a second run. It is not enough that the drill
injected such a fault somewhere. Each rerun needs a recorded fault of its own, which touched that
very job and came before the rerun.

The end of a chain's step or a batch's member queues other jobs. If that is done twice, those jobs
have two messages. So a job with several messages may also point to the faults of those before it.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.fleet import LEASE_S

# A lease is renewed when a third of it has passed, and a failed call is repeated within two
# seconds. So a worker must come through an outage shorter than this with all its leases.
SHORTEST_HARMFUL_OUTAGE_S = LEASE_S * 2 / 3 - 3


class Cause(NamedTuple):
    """A fault that can make a job run once more, and the time from which it can."""

    at: float
    text: str


def explain_reruns(plan, history, key):
    """Return, for each rerun of the job, the text of its cause, or None if it has none."""
    first = history.first_finish(key)
    if first is None:
        return []
    # A second message of a flaky job fails as planned before it finishes. That is one rerun.
    last_tries = [run for run in history.runs[key] if run.attempt >= plan.jobs[key].planned_tries]
    reruns = [
        run
        for run in last_tries
        if run is not first and (run.finished_at or run.started_at > first.finished_at)
    ]
    if not reruns:
        return []

    causes = _interruptions(history, key)
    if len({delivery.message_id for delivery in history.deliveries[key]}) > 1:
        causes += _doubled_sends(history, key)
        for earlier in _jobs_before(plan, key):
            causes += _interruptions(history, earlier) + _doubled_sends(history, earlier)
    else:
        # What had happened to its only message before the run that finished explains nothing.
        causes = [cause for cause in causes if cause.at > first.started_at]

    causes.sort()
    explanations = []
    for rerun in reruns:
        # Of two messages, the later one may start first, so either run can be the extra one.
        has_cause = causes and causes[0].at <= max(rerun.started_at, first.started_at)
        explanations.append(causes.pop(0).text if has_cause else None)
    return explanations


def _doubled_sends(history, key):
    return [Cause(at, "the queue had it twice") for at in history.doubled_sends[key]]


def _interruptions(history, key):
    """Return the faults that kept a worker from deleting one of the job's messages."""
    causes = [Cause(death.at, "its process was killed") for death in history.process_deaths[key]]
    deliveries_by_message = defaultdict(list)
    for delivery in history.deliveries[key]:
        deliveries_by_message[delivery.message_id].append(delivery)
    for deliveries in deliveries_by_message.values():
        for held, again in pairwise(deliveries):
            killed_at = history.worker_killed_at.get(held.worker)
            if killed_at is not None and killed_at < again.at:
                causes.append(Cause(again.at, "its worker was killed"))
            elif any(_cuts_off_lease(outage, held, again) for outage in history.outages):
                causes.append(Cause(again.at, "an outage cut off its lease"))
    return causes


def _cuts_off_lease(outage, held, again):
    overlap = min(outage.ended_at, again.at) - max(outage.began_at, held.at)
    return overlap >= SHORTEST_HARMFUL_OUTAGE_S


def _jobs_before(plan, key):
    found = set()
    for earlier in plan.follows.get(key, []):
        found |= {earlier, *_jobs_before(plan, earlier)}
    return found
