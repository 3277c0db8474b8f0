"""A real worker's timeouts, leases, limits, queue order and pauses."""

from sqsjobs import dispatch_many
from tests.support.app import Scripted

APP = """
from sqsjobs import JobTimeout
from tests.support.app import Hasty

class Final(Hasty):
    job_name = "final"
    tries = 3
    fail_on = (JobTimeout,)

class Again(Hasty):
    job_name = "again"
    tries = 2
    backoff = 2
"""


def test_a_timeout_gets_its_backoff_unless_fail_on_makes_it_final(site):
    (site.folder / "timeouts.py").write_text(APP)
    for name in ("final", "again"):
        site.sqs.send({"job": name, "data": {"key": name, "runs": ["read"]}})
    site.work("--app", "timeouts", "--processes", 2)
    failed = {note.key: (note.error, note.attempts) for note in site.noted("failed", 2)}
    assert failed == {"final": ("JobTimeout", 1), "again": ("JobTimeout", 2)}
    assert site.notes("start", "again")[1].at >= site.notes("cleanup", "again")[0].at + 2


def test_a_job_may_outlast_its_lease_even_holding_the_gil(site):
    Scripted(runs=["freeze"]).dispatch()
    workers = [site.work("--lease", 3) for _ in range(2)]
    site.until(lambda: site.sqs.calls("ChangeMessageVisibilityBatch") >= 5)
    assert site.sqs.count("received") == len(site.notes("start")) == 1
    assert "lost" not in workers[0].output + workers[1].output


def test_sigterm_tells_the_job_and_exits_0(site):
    Scripted(runs=["yield"]).dispatch()
    worker = site.work()
    site.noted("start")
    assert worker.stop() == 0
    [body] = site.sqs.bodies()
    assert body["releases"] == 1 and "failures" not in body
    assert len(site.notes("process stopping")) == 1


def test_limits_end_the_worker_between_jobs_and_once_has_a_timeout(site):
    dispatch_many(Scripted(key=str(n)) for n in range(30))
    site.run("work", "--max-jobs", 12, "--processes", 2)
    assert len(site.notes("done")) == 12
    site.run("work", "--once")
    assert len(site.notes("done")) == 13 and site.sqs.depth()["visible"] == 17
    site.run("clear", "default", "--yes")
    site.run("work", "--once")
    Scripted(runs=["read"]).dispatch()
    site.run("work", "--once", "--timeout", "500ms")
    assert site.failures()[0]["type"] == "JobTimeout"
    Scripted(key="long", runs=["sleep 3"]).dispatch()
    site.run("work", "--max-time", "2.5s", "--grace", 0, "--processes", 1)
    assert len(site.notes("done", "long")) == len(site.notes("start", "long"))


def test_earlier_queues_come_first_and_a_paused_one_is_passed_over(stored_site):
    site = stored_site
    site.provision("high", "low")
    for queue in ("low", "high"):
        dispatch_many([Scripted(key=queue, runs=["sleep 0.02"])] * 20, queue=queue)
    worker = site.work("--queue", "high,low")
    order = [note.key for note in site.noted("done", 40)]
    # Polls of the two queues overlap at the start, and as the first queue runs out.
    assert order[:15].count("low") <= 1

    site.run("pause", "high")
    site.until(lambda: "high is paused" in worker.output)
    for queue in ("high", "low"):
        Scripted(key=f"{queue} 2").dispatch(queue=queue)
    site.noted("done", key="low 2")
    assert [row["paused"] for row in site.json("status", "--queue", "high,low")] == [True, False]
    assert worker.stop() == 0
    site.run("work", "--queue", "high", "--stop-when-empty")
    assert not site.notes("start", "high 2")
    site.run("resume", "high")
    site.run("work", "--queue", "high", "--stop-when-empty")
    assert site.notes("done", "high 2")
