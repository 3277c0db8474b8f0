"""Jobs that share a process. One job's fault is not charged to another, and does not stall it."""

from sqsjobs import dispatch_many
from tests.support.app import Async, AsyncHasty, Hasty, HastyTwice, Scripted, TooLargeToDecode
from tests.support.site import is_alive


def test_a_job_that_kills_its_process_while_it_is_decoded_is_the_one_that_fails(site):
    dispatch_many(Scripted(key=f"healthy {number}", runs=["gate gate"]) for number in range(3))
    site.work("--concurrency", 4)
    site.noted("start", 3)
    TooLargeToDecode(key="culprit").dispatch()
    first_pid = site.notes("start")[0].pid
    site.until(lambda: not is_alive(first_pid))
    site.open_gate()
    site.drained(timeout=60)
    [record] = site.sqs.bodies("default-failed")
    assert (record["data"]["key"], record["failure"]["type"]) == ("culprit", "JobCrashed")
    assert len(site.notes("done")) == 3 and {run.attempts for run in site.notes("start")} == {1}


def test_neighbours_interrupt_a_job_at_most_once(site):
    Scripted(key="healthy", runs=["gate gate"]).dispatch()
    site.work("--concurrency", 4, "--grace", 0)
    site.noted("start")
    HastyTwice(key="culprit", runs=["sleep 60"]).dispatch()
    site.noted("failed", timeout=60)
    site.open_gate()
    site.drained()
    assert [run.attempts for run in site.notes("start", "healthy")] == [1, 1]
    assert [run.attempts for run in site.notes("start", "culprit")] == [1, 2]


def test_a_job_that_must_run_alone_holds_up_no_other(site):
    Scripted(key="suspect", runs=["gate never"]).dispatch()
    site.work("--concurrency", 4, "--grace", 0)
    site.noted("start")
    Scripted(key="culprit", runs=["crash", "ok"]).dispatch()
    alone = site.noted("start", 2, key="suspect")[1]
    dispatch_many(Scripted(key="quick") for _ in range(10))
    assert alone.pid not in {note.pid for note in site.noted("done", 10, key="quick")}


def test_prefetched_jobs_leave_a_process_whose_gil_is_held(site):
    site.work("--processes", 2, "--concurrency", 2)
    site.noted("process started", 2)
    quick = [Scripted(key="quick") for _ in range(150)]
    dispatch_many([*quick, Scripted(key="hog", runs=["hog 300"]), *quick])
    site.noted("start", key="hog")
    # One job may be running beside the one that holds the GIL, and that one has to wait.
    site.noted("done", 299, key="quick")
    ids = [run.id for run in site.notes("start", "quick")]
    assert len(ids) == len(set(ids))


def test_a_worker_whose_app_no_longer_imports_gives_its_jobs_back(site):
    app = site.folder / "own.py"
    app.write_text("import tests.support.app\n")
    Hasty(key="culprit", runs=["gate gate;exit"]).dispatch()
    site.work("--app", "own", "--concurrency", 2)
    site.noted("start")
    app.write_text("raise ImportError('half deployed')\n")
    site.open_gate()
    Scripted(key="waiting", runs=["gate never"]).dispatch()
    site.until(lambda: "half deployed" in site.workers[0].output)
    site.until(lambda: not site.sqs.depth()["in_flight"] and site.sqs.depth()["visible"])
    assert [record["type"] for record in site.failures()] in ([], ["JobCrashed"])


def test_on_lambda_a_timeout_lets_its_async_neighbour_finish(site):
    Async(key="healthy", runs=["await 4"]).dispatch()
    AsyncHasty(key="culprit", runs=["thread block"]).dispatch()
    site.function().keep_polling()
    site.drained()
    assert [run.attempts for run in site.notes("start", "healthy")] == [1]
    assert [note.key for note in site.notes("failed")] == ["culprit"]
