"""Promise 7, with SQS on the stand-in and the store on moto."""

import pytest

from sqsjobs import DispatchError, dispatch_many, failed
from sqsjobs.aws_lambda import handler
from sqsjobs.testing import receive_lambda_event
from tests.support.app import Eager, HastyTwice, Scripted, Thrice

QUEUE, DEAD = "line.fifo", "line-failed.fifo"
DAY = 86_400


class Grouped(Scripted):
    job_name = "grouped in this process only"

    def group_key(self):
        return self.key[0]


@pytest.fixture(autouse=True)
def fifo(stored_site):
    stored_site.provision(QUEUE)


def send(*jobs):
    for job in jobs:
        job.dispatch(queue=QUEUE, group=job.key[0])


def story(site, group):
    notes = [note for note in site.notes() if note.what in ("start", "done")]
    return [f"{note.what} {note.key}" for note in notes if note.key[0] == group]


def test_a_group_keeps_its_order_through_retries_and_holds_up_no_other(site, start):
    send(
        Thrice(key="a1", runs=["raise", "release 1", "raise", "ok"]),
        Scripted(key="b1"),
        Scripted(key="a2", runs=["fail"]),
        HastyTwice(key="a3", runs=["read", "ok"]),
        Eager(key="a4", runs=["exit", "ok"]),
    )
    start(QUEUE)
    site.drained(QUEUE)
    assert story(site, "a") == [
        *["start a1"] * 4,
        *("done a1", "start a2", "start a3", "start a3", "done a3"),
        *("start a4", "start a4", "done a4"),
    ]
    runs = site.notes("start", "a1")
    assert [run.attempts for run in runs] == [1, 2, 2, 3] and runs[3].at - runs[2].at >= 2
    assert site.notes("done", "b1")[0].at < runs[1].at
    assert [record["attempts"] for record in site.failures(DEAD)] == [1]


def test_a_group_runs_one_job_at_a_time_however_many_slots_there_are(site):
    jobs = [Scripted(key=f"{group}{n}", runs=["sleep 0.01"]) for n in range(25) for group in "abc"]
    send(*jobs)
    site.sqs.configure(entry_fail_rate=0.1)
    for _ in range(2):
        site.work("--queue", QUEUE, "--concurrency", 8)
    site.drained(QUEUE)
    for group in "abc":
        assert story(site, group) == [
            f"{w} {group}{n}" for n in range(25) for w in ("start", "done")
        ]


def test_bulk_dispatch_never_lets_a_job_overtake_a_refused_one(site):
    keys = [f"{group}{n}" for n in range(40) for group in "abcd"]
    site.sqs.configure(entry_fail_rate=0.15, lost_reply_rate=0.02)
    dispatch_many((Grouped(key=key) for key in keys), queue=QUEUE)
    queued = [body["data"]["key"] for body in site.sqs.bodies(QUEUE)]
    assert sorted(queued, key=lambda key: key[0]) == sorted(keys, key=lambda key: key[0])

    site.sqs.configure(entry_fail_rate=0, lost_reply_rate=0)
    site.sqs.call("SetQueueAttributes", QUEUE, Attributes={"MaximumMessageSize": "1024"})
    jobs = [
        Grouped(key=key, padding="x" * 2000 * (key == "x2")) for key in ["x1", "x2", "y1", "x3"]
    ]
    with pytest.raises(DispatchError) as error:
        dispatch_many(jobs, queue=QUEUE)
    assert [job.key for job in error.value.jobs] == ["x2", "x3"]


def test_deduplication_swallows_only_what_it_is_asked_to(site):
    for _ in range(2):
        Scripted(key="same").dispatch(queue=QUEUE)
        Scripted(key="once", runs=["fail", "ok"]).dispatch(queue=QUEUE, deduplication_id="order 7")
    site.run("work", "--queue", QUEUE, "--stop-when-empty")
    assert len(failed.retry(queue=QUEUE)) == 1
    site.run("work", "--queue", QUEUE, "--stop-when-empty")
    assert [note.key for note in site.notes("done")] == ["same", "same", "once"]
    assert {run.group for run in site.notes("start")} == {QUEUE}


def test_more_than_ten_failures_of_a_group_are_all_listed_and_retried_in_order(site):
    keys = [f"a{n}" for n in range(25)]
    send(*(Scripted(key=key, runs=["fail"]) for key in keys))
    site.run("work", "--queue", QUEUE, "--stop-when-empty")
    retried = failed.retry(queue=QUEUE, group="a")
    assert retried.complete and [body["data"]["key"] for body in site.sqs.bodies(QUEUE)] == keys


@pytest.mark.parametrize("hours", [12, 24])
def test_a_wait_beyond_sqs_longest_lease_is_kept(site, start, hours):
    send(Thrice(key="a1", runs=[f"retry {hours * 3600}", "ok"]), Scripted(key="a2"))
    start(QUEUE)
    for _ in range(hours // 6):
        site.until(lambda: site.sqs.peek(QUEUE)[0]["HiddenFor"] > 20_000)
        assert story(site, "a") == ["start a1"]
        site.advance(6 * 3600)
    site.drained(QUEUE)
    assert story(site, "a") == ["start a1", "start a1", "done a1", "start a2", "done a2"]


def test_a_wait_that_cannot_be_kept_fails_the_job_and_says_why(site):
    send(Thrice(key="a", runs=[f"retry {8 * DAY}"]))
    handler(receive_lambda_event(QUEUE, wait=2))
    send(Thrice(key="b", runs=["raise"]))
    site.set(SQSJOBS_STORE="none")
    handler(receive_lambda_event(QUEUE, wait=2))
    too_long, no_store = site.failures(DEAD)
    assert "outlast the queue's retention" in too_long["text"]
    assert "sqsjobs provision" in no_store["text"] and "it broke" in no_store["traceback"]


def test_jobs_behind_a_long_wait_are_not_worn_out_by_it(site):
    site.sqs.set_max_receives(QUEUE, 100)
    send(Scripted(key="a1", runs=["release 0"]), Scripted(key="a2"))
    site.work("--queue", QUEUE, "--concurrency", 5)
    site.drained(QUEUE, timeout=90)
    assert [record["type"] for record in site.failures(DEAD)] == ["CannotWait"]
    assert site.notes("done", "a2") and not site.sqs.count("redriven")
    assert site.sqs.count("received") < 150


def test_a_low_max_receive_count_is_refused(site):
    site.sqs.set_max_receives(QUEUE, 5)
    assert "Set it to 1000" in site.run("work", "--queue", QUEUE, check=False).stderr


def test_on_a_standard_queue_a_group_is_a_tenant_that_survives_retries(site):
    Eager(runs=["gate gate;raise"]).dispatch(group="Acme Corp")
    Scripted(key="other", runs=["gate gate"]).dispatch(group="Acme Corp")
    site.work("--concurrency", 2)
    assert [run.group for run in site.noted("start", 2)] == ["Acme Corp"] * 2
    (site.folder / "gate").touch()
    site.drained()
    assert len(failed.find(group="Acme Corp")) == 1


def test_a_redriven_job_behind_another_of_its_group_does_not_stall_the_worker(site):
    send(Scripted(key="a1"))
    redriven = {"job": "tests.support.app.Scripted", "data": {"key": "a2"}, "redrives": 1}
    site.sqs.send(redriven, QUEUE, MessageGroupId="a", MessageDeduplicationId="a2")
    site.work("--queue", QUEUE, "--concurrency", 2)
    site.drained(QUEUE, timeout=15)
    assert story(site, "a") == ["start a1", "done a1", "start a2", "done a2"]
