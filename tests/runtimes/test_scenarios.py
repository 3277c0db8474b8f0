"""One table of scenarios, unchanged through the worker and through the Lambda handler."""

from dataclasses import dataclass, field
from itertools import pairwise

import pytest

from sqsjobs import Job
from sqsjobs._util import clock
from tests.support.app import Async, Scripted, Thrice

DAY = 86_400


@dataclass
class Scenario:
    send: Job | dict | str
    attempts: list[int]  # what each run sees
    done: bool = False
    failure: str | None = None
    hook: bool = False
    gaps: list[float] = field(default_factory=list)  # the least time between runs
    delay: float = 0
    leaps: list[float] = field(default_factory=list)  # how time passes; it is over after the last


BARE = {"job": "tests.support.app.Scripted", "data": {"key": "job"}}
SCENARIOS = {
    "success": Scenario(Scripted(), [1], done=True),
    "async success": Scenario(Async(runs=["await 0.01"]), [1], done=True),
    "bare message": Scenario(BARE, [1], done=True),
    "retries with backoff": Scenario(
        Thrice(runs=["raise", "raise", "ok"]), [1, 2, 3], done=True, gaps=[1, 2]
    ),
    "out of tries": Scenario(
        Thrice(runs=["retry 0"]), [1, 2, 3], failure="ManuallyFailed", hook=True
    ),
    "async failure": Scenario(Async(runs=["raise"]), [1], failure="ValueError", hook=True),
    "release": Scenario(Scripted(runs=["release 1", "ok"]), [1, 1], done=True, gaps=[1]),
    "fail": Scenario(Thrice(runs=["fail"]), [1], failure="ManuallyFailed", hook=True),
    "delete": Scenario(Thrice(runs=["delete"]), [1]),
    "unknown job": Scenario({"job": "gone.Job"}, [], failure="UnknownJob", leaps=[400, 400, 101]),
    "payload that does not fit": Scenario(
        BARE | {"data": {"key": 7}}, [], failure="UnknownJob", leaps=[901]
    ),
    "unreadable body": Scenario("<not json>", [], failure="UnreadableMessage"),
    "long delay": Scenario(Scripted(), [1], done=True, delay=3 * DAY, leaps=[900, DAY, 2 * DAY]),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, site, start):
    scenario, sqs, sent_at = SCENARIOS[name], site.sqs, clock.now()
    if isinstance(scenario.send, Job):
        id = scenario.send.dispatch(delay=scenario.delay).id
    else:
        id = sqs.send(scenario.send)
    start()
    for leap in scenario.leaps:
        site.until(lambda: sqs.depth() == {"visible": 0, "in_flight": 0, "delayed": 1})
        assert not site.notes("start") and not site.failures()
        deleted = sqs.count("deleted")
        site.advance(leap)
        site.until(lambda: sqs.count("deleted") > deleted)  # noqa: B023
    site.drained()

    runs = site.notes("start")
    assert [(run.id, run.attempts) for run in runs] == [(id, n) for n in scenario.attempts]
    assert all(run.at >= sent_at + scenario.delay for run in runs)
    for (before, after), gap in zip(pairwise(runs), scenario.gaps, strict=False):
        assert after.at - before.at >= gap
    assert len(site.notes("done")) == scenario.done
    records = [(body["id"], body["failure"]["type"]) for body in sqs.bodies("default-failed")]
    assert records == ([(id, scenario.failure)] if scenario.failure else [])
    assert [note.error for note in site.notes("failed")] == [scenario.failure] * scenario.hook


def test_a_delay_longer_than_the_lease_is_held_by_no_worker_and_runs_once(site):
    Scripted().dispatch(delay=600)
    first, _second = site.work("--lease", 2), site.work("--lease", 2)
    site.advance(300)
    site.until(lambda: site.sqs.count("deleted"))
    assert site.sqs.depth() == {"visible": 0, "in_flight": 0, "delayed": 1}
    first.kill()
    site.advance(300)
    site.drained()
    assert [run.attempts for run in site.notes("start")] == [1]
