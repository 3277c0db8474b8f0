"""Messages and records that each version wrote, with every feature part-way, carry on today.

To keep a later version's beside them: python -m tests.workflows.test_formats NAME.json
"""

import json
import sys
import time
from pathlib import Path

import pytest

from sqsjobs import (
    Batch,
    batch,
    chain,
    connections,
    dispatch_many,
    schedule,
    scheduler,
    stores,
    testing,
)
from sqsjobs._util import clock
from sqsjobs.connections.base import SendEntry
from sqsjobs.middleware import ThrottlesExceptions, WithoutOverlapping
from sqsjobs.workflows import step
from tests.workflows.app import Last, Limited, Once, Report, Work
from tests.workflows.helpers import ran, reports

FOLDER = Path(__file__).parents[1] / "formats" / "workflows"
NOON = 1_924_948_805  # 2030-12-31, and five seconds


class Guarded(Work):
    job_name = "guarded"

    def middleware(self):
        return [WithoutOverlapping(self.key), ThrottlesExceptions(1, 600, key=self.key)]

    def handle(self):
        if self.key == "held" and self.padding:
            save(self.padding)
        super().handle()


def load():
    opened = batch(allow_failures=True, always=Report(key="import")).open("import")
    members = [Work(key="done"), Work(key="bad", bad=True), step(Work(key="later"), delay=100)]
    opened.add(members, key=members.index)
    return opened


def write_sample(name):
    clock.offset = NOON - time.time()
    with testing.fake() as jobs:
        load()
        middle = batch([step(Work(key="member"), delay=100)], then=Report(key="then"))
        steps = Work(key="first"), step(Work(key="second"), delay=50), middle, Work(key="last")
        chain(*steps, catch=Report(key="catch")).dispatch()
        chain(middle, Work(key="after")).dispatch()
        Once(key="once").dispatch(delay=100)
        dispatch_many([Last(key="d:1"), Last(key="d:2"), *[Limited(key="l", limit=1, per=60)] * 2])
        schedule(Work(key="tick"), "@hourly")
        scheduler.run_due()
        Guarded(key="open", bad=True).dispatch()
        jobs.drain(raise_failures=False)
        Guarded(key="held", padding=name).dispatch()
        jobs.drain()


def save(name):
    now, waiting = clock.now(), connections.get()._queue("default").entries.values()
    sample = {
        "messages": [json.loads(each.body) for each in waiting if not each.receives],
        "records": [
            {"key": each.key, "value": json.loads(each.text), "ttl": round(each.expires_at - now)}
            for partition in stores.stand_in._partitions.values()
            for each in partition.values()
        ],
    }
    (FOLDER / name).write_text(json.dumps(sample, indent=1) + "\n")


def load_sample(jobs, name):
    clock.offset = NOON + 5 - time.time()
    sample = json.loads((FOLDER / name).read_text())
    for record in sample["records"]:
        stores.stand_in.put(tuple(record["key"]), record["value"], record["ttl"])
    jobs.connection.send("default", [SendEntry(json.dumps(each)) for each in sample["messages"]])


@pytest.mark.parametrize("name", ["0.1.json", "0.2.json"])
def test_work_in_progress_carries_on(jobs, name):
    load_sample(jobs, name)
    schedule(Work(key="tick"), "@hourly")
    assert (scheduler.run_due(), Once(key="once").dispatch().status) == ([], "duplicate")
    assert [each.state for each in Batch.recent()] == ["running", "open"]
    dispatch_many([Guarded(key="held"), Guarded(key="open"), Limited(key="l", limit=1, per=60)])
    load().seal()
    jobs.drain()
    assert ran() == []
    for _ in range(7):
        jobs.advance(100)
        jobs.drain()
    expected = "after d:2 held l l last later member member once open second"
    assert sorted(ran()) == expected.split()
    assert reports() == {"import": [3, 2, 1], "then": [1, 1, 0]}


@pytest.mark.parametrize("uses", [{"chain": {"scheduled": True}}, {"once": {}}], ids=["0.1", "0.2"])
def test_a_scheduled_message_runs_once(jobs, uses):
    body = {"v": 1, "id": "tick", "job": "tests.workflows.app.Work", "data": {}, "uses": uses}
    jobs.connection.send("default", [SendEntry(json.dumps(body))] * 2)
    jobs.drain()
    assert ran() == ["work"]


def test_what_0_2_added_carries_on(jobs):
    """A scheduled job, a member that a member added, and a unique lock of a cleared queue."""
    load_sample(jobs, "0.2-additions.json")
    jobs.drain()
    assert sorted(ran()) == ["0.0", "0.0.0", "tick"]
    assert [each.state for each in Batch.recent()] == ["finished"]
    assert Once(key="cleared").dispatch().status == "queued"


if __name__ == "__main__":
    write_sample(sys.argv[1])
