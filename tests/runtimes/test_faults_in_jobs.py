"""On both runtimes, timeouts hold and only the job at fault pays."""

import pytest

from tests.support.app import (
    Async,
    AsyncHasty,
    Eager,
    Hasty,
    HastyTwice,
    HastyWithFailedHook,
    Scripted,
)
from tests.support.site import is_alive


@pytest.mark.parametrize(
    ("job", "cleans_up"),
    [
        (Hasty(runs=["spawn;read"]), True),
        (Hasty(runs=["spawn detached;block"]), False),
        (Hasty(runs=["spawn;freeze"]), False),
        (AsyncHasty(runs=["spawn;await 300"]), True),
        (AsyncHasty(runs=["thread block"]), True),
        (AsyncHasty(runs=["pool block"]), True),
        (AsyncHasty(runs=["subtask 300"]), True),
        (AsyncHasty(runs=["block"]), False),
    ],
    ids=lambda value: getattr(value, "runs", [""])[0],
)
def test_a_timeout_ends_the_job_and_all_that_it_started(site, start, job, cleans_up):
    job.dispatch()
    start()
    [failed] = site.noted("failed")
    [run] = site.notes("start")
    assert failed.error == "JobTimeout" and failed.at >= run.at + 0.9
    assert not any(map(is_alive, [run.pid, *(note.child for note in site.notes("child"))]))
    assert len(site.notes("cleanup")) == cleans_up
    [record] = site.failures()
    assert "timeout of 1s" in record["text"] and ("app.py" in record["traceback"]) == cleans_up
    Scripted(key="next").dispatch()
    site.noted("done", key="next")


def test_a_timeout_spends_a_try_and_its_retry_never_overlaps_it(site, start):
    HastyTwice(runs=["block", "ok"]).dispatch()
    start()
    first, second = site.noted("start", 2)
    assert not is_alive(first.pid) and (first.attempts, second.attempts) == (1, 2)
    site.drained()
    assert site.failures() == []


def test_an_async_job_that_lets_itself_be_cancelled_costs_no_process(site, start):
    AsyncHasty(runs=["await 300"]).dispatch()
    start()
    [failed] = site.noted("failed")
    assert failed.error == "JobTimeout" and failed.pid == site.notes("start")[0].pid
    assert "asyncio.sleep" in site.failures()[0]["traceback"]


@pytest.mark.parametrize(("how", "words"), [("crash", "Segmentation"), ("exit", "code 3")])
def test_a_crash_costs_its_own_job_a_try_and_no_other_job_anything(site, start, how, words):
    Scripted(key="before").dispatch()
    Eager(key="culprit", runs=[f"spawn;{how}"]).dispatch()
    Scripted(key="after").dispatch()
    start()
    site.drained()
    assert [run.attempts for run in site.notes("start", "culprit")] == [1, 2, 3]
    assert sorted(note.key for note in site.notes("done")) == ["after", "before"]
    [record] = site.failures()
    assert record["type"] == "JobCrashed" and words in record["text"]
    assert not any(is_alive(note.child) for note in site.notes("child"))


@pytest.mark.parametrize("how", ["exit", "block"])
def test_a_failed_hook_that_dies_or_hangs_is_begun_three_times_and_no_more(site, start, how):
    HastyWithFailedHook(runs=["raise"], in_failed=how).dispatch()
    start()
    site.drained(timeout=60)
    assert len(site.notes("start")) == 1 and len(site.notes("failed")) == 3
    assert [record["type"] for record in site.failures()] == ["ValueError"]


def test_each_job_starts_in_a_clean_context_and_async_ones_share_one_loop(site, start):
    start()
    for number, cls in enumerate([Scripted, Scripted, Async, Async], 1):
        cls(key=str(number)).dispatch()
        done = site.noted("done", number)
    assert [run.leftover for run in site.notes("start")] == [None] * 4
    assert len({note.pid for note in done}) == 1 and done[2].loop == done[3].loop


def test_receives_that_ran_nothing_are_not_attempts(site, start):
    Scripted().dispatch()
    for _ in range(4):
        site.sqs.call("ReceiveMessage", "default", VisibilityTimeout=0, WaitTimeSeconds=2)
    start()
    site.noted("done")
    assert [run.attempts for run in site.notes("start")] == [1]


def test_a_retry_forwards_what_this_deploy_does_not_know(site, start):
    data = {"runs": ["raise"], "added": {"in": ["v2"]}}
    site.sqs.send({"job": "tests.support.app.Eager", "data": data, "trace": "abc"})
    start()
    site.drained()
    [body] = site.sqs.bodies("default-failed")
    assert (body["data"], body["trace"], body["failure"]["attempts"]) == (data, "abc", 3)
