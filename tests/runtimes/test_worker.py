import json
import os
import pty
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from collections import Counter

import pytest

from sqsjobs import dispatch_many
from tests.support.app import Async, AsyncHasty, Hasty, Scripted, Thrice
from tests.support.site import free_port, is_alive


def test_json_lines_say_what_happened_and_hold_no_payload(site):
    Thrice(key="hunter2", runs=["release 0", "retry 0", "raise"]).dispatch()
    site.sqs.send({"job": "tests.support.app.Scripted", "data": {"runs": "hunter2"}})
    site.sqs.send('["hunter2"]')
    id = Scripted().dispatch().id
    worker = site.work()
    site.noted("failed")
    worker.stop()
    assert len(worker.lines) == len(worker.output.splitlines())
    assert "hunter2" not in worker.output and "runs: Input should be" in worker.output
    ours = [line for line in worker.lines if line.get("job", "").endswith("Thrice")]
    assert [line["outcome"] for line in ours] == ["released", "retry", "retry", "failed"]
    assert "ValueError: it broke" in ours[-1]["traceback"] and ours[-1]["attempt"] == 3
    [done] = [line for line in worker.lines if line.get("id") == id]
    assert done["queue"] == "default" and done["duration_ms"] > 0


def test_a_terminal_gets_lines_for_people_and_no_escape_from_a_message(site):
    Thrice(key="a", runs=["release 0", "retry 0", "ok"]).dispatch()
    site.sqs.send(
        {"job": "tests.support.app.Scripted", "id": "\x1b[2J", "data": {"runs": ["fail"]}}
    )
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "sqsjobs", "work", "--stop-when-empty", "--processes", "1"]
    with subprocess.Popen(command, stdout=theirs), open(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
    text = re.sub(r"\x1b\[[\d;]*m", "", shown.decode())
    words = Counter(re.findall(r"^[\d:]{8} ([A-Z]{4,}) ", text, re.MULTILINE))
    assert words == {"RUNNING": 4, "RELEASED": 1, "RETRY": 1, "DONE": 1, "FAILED": 1}
    assert re.search(r"DONE .*Thrice .* [\d.]+m?s", text) and "\x1b" not in text


@pytest.mark.parametrize("job", [Scripted(runs=["gate gate"]), Async(runs=["thread gate gate"])])
def test_concurrency_is_reached_and_not_exceeded_and_long_jobs_are_not_hoarded(site, job):
    dispatch_many([job] * 20)
    site.work("--processes", 2, "--concurrency", 3, "--lease", 2)
    runs = site.noted("start", 6)
    site.until(lambda: site.sqs.calls("ChangeMessageVisibilityBatch") >= 2)
    assert sorted(Counter(run.pid for run in runs).values()) == [3, 3]
    assert len(site.notes("start")) == site.sqs.depth()["in_flight"] == 6
    site.open_gate()
    site.drained()


@pytest.mark.usefixtures("smooth_sqs")
def test_quick_jobs_share_their_requests_and_an_empty_queue_costs_one_poll(site):
    site.provision("empty")
    dispatch_many([Scripted()] * 2000)
    site.work("--queue", "empty,default", brief=False)
    site.drained()
    assert len(site.notes("done")) == 2000
    assert site.sqs.calls("ReceiveMessage") + site.sqs.calls("DeleteMessageBatch") < 800


def test_an_idle_worker_keeps_one_long_poll_open(site):
    worker = site.work("--concurrency", 50, "--max-time", 5, brief=False)
    assert worker.wait() == 0
    assert 1 <= site.sqs.calls("ReceiveMessage") <= 2


def test_slow_jobs_after_a_burst_are_spread_over_the_free_workers(site):
    for _ in range(2):
        site.work("--concurrency", 5, brief=False)
    site.noted("process started", 2)
    dispatch_many([Scripted()] * 1000)
    site.drained()
    dispatch_many(Scripted(key="slow", runs=["gate gate"]) for _ in range(10))
    assert len({run.pid for run in site.noted("start", 10, "slow")}) == 2
    site.open_gate()
    site.drained()
    assert len(site.notes("start", "slow")) == 10


def test_a_crash_among_neighbours_is_traced_by_trying_each_alone(site):
    dispatch_many(Scripted(key=f"good {n}", runs=["sleep 60", "ok"]) for n in range(3))
    site.work("--concurrency", 4)
    site.noted("start", 3)
    Scripted(key="culprit", runs=["crash"]).dispatch()
    site.drained()
    assert [note.key for note in site.notes("failed")] == ["culprit"]
    assert len(site.notes("done")) == 3 and {run.attempts for run in site.notes("start")} == {1}


def test_neighbours_of_a_timeout_get_their_grace_and_then_go_back_uncharged(site):
    Scripted(key="quick", runs=["gate gate"]).dispatch()
    Scripted(key="slow", runs=["block", "ok"]).dispatch()
    site.work("--concurrency", 3, "--grace", 3)
    site.noted("start", 2)
    Hasty(key="culprit", runs=["gate never"]).dispatch()
    site.noted("cleanup")
    site.open_gate()
    site.drained()
    assert [note.key for note in site.notes("failed")] == ["culprit"]
    assert [run.attempts for run in site.notes("start", "slow")] == [1, 1]
    assert len(site.notes("start", "quick")) == 1


@pytest.mark.parametrize(
    ("victim", "culprit"),
    [
        (AsyncHasty(key="victim", runs=["await 60", "ok"]), Async(runs=["await 0.2;block"])),
        (Hasty(key="victim", runs=["sleep 60", "ok"]), Scripted(runs=["sleep 0.2;freeze"])),
    ],
    ids=["loop", "GIL"],
)
def test_a_job_that_freezes_its_process_does_not_time_its_neighbour_out(site, victim, culprit):
    dispatch_many([victim, culprit])
    site.work("--concurrency", 2, "--timeout", 2)
    site.drained()
    assert [note.key for note in site.notes("failed")] == ["job"]
    assert site.notes("done", "victim")


def test_a_process_that_outgrows_max_memory_is_replaced_between_jobs(site):
    dispatch_many(Scripted(key=str(n), runs=[f"hoard {300 * (n == 1)}"]) for n in range(4))
    site.run("work", "--processes", 1, "--max-memory", "250MB", "--stop-when-empty")
    pids = {note.key: note.pid for note in site.notes("done")}
    assert pids["0"] == pids["1"] != pids["2"] == pids["3"]
    assert len(site.notes("start")) == 4 and len(site.notes("process stopping")) == 2


def test_killing_the_supervisor_leaves_no_orphan_and_costs_no_try(site):
    Scripted(runs=["spawn;freeze", "ok"]).dispatch()
    worker = site.work("--timeout", "10h")
    [child] = site.noted("child")
    worker.kill()
    site.until(lambda: not is_alive(child.child) and not is_alive(child.pid))
    assert 0 < site.sqs.peek()[0]["HiddenFor"] <= 60
    site.sqs.expire()
    site.run("work", "--once")
    assert [run.attempts for run in site.notes("start")] == [1, 1] and site.notes("done")


def test_each_process_imports_the_app_for_itself_and_sees_its_configure(site):
    (site.folder / "own.py").write_text(
        "import sqsjobs\nfrom tests.support.app import note\n"
        "sqsjobs.configure(prefix='own-')\nnote('imported')\n"
    )
    site.run("provision", "--app", "own")
    site.sqs.send({"job": "tests.support.app.Scripted"}, "own-default")
    site.work("--app", "own", "--processes", 3)
    started = {note.pid for note in site.noted("process started", 3)}
    assert started < {note.pid for note in site.notes("imported")}
    assert site.noted("start")[0].queue == "default"


def test_a_graceful_stop_finishes_the_quick_and_hands_back_the_slow_once(site):
    Scripted(key="quick", runs=["gate gate"]).dispatch()
    Scripted(key="slow", runs=["spawn;block"]).dispatch()
    worker = site.work("--processes", 2, "--grace", 2)
    site.noted("start", 2)
    Scripted(key="late").dispatch()
    for process in [*worker.children(), worker.process]:  # as systemd does
        process.terminate()
    site.until(lambda: "Stopping" in worker.output)
    site.open_gate()
    assert worker.wait() == 0
    assert [note.key for note in site.notes("done")] == ["quick"]
    assert site.sqs.depth() == {"visible": 2, "in_flight": 0, "delayed": 0}
    assert not is_alive(site.notes("child")[0].child) and site.failures() == []


def test_deploys_never_dead_letter_a_job_and_its_checkpoint_needs_no_store(site):
    site.sqs.set_max_receives("default", 2)
    Scripted(runs=["sleep 60"] * 3 + ["save half;sleep 60", "recall"]).dispatch()
    for number in range(1, 5):
        worker = site.work("--grace", 0.2)
        site.noted("start", number)
        assert worker.stop() == 0
    site.run("work", "--once")
    assert [note.value for note in site.notes("checkpoint")] == ["half"]
    assert {run.attempts for run in site.notes("start")} == {1} and not site.sqs.count("redriven")


def test_with_a_store_a_checkpoint_outlives_a_killed_host(stored_site):
    site = stored_site
    Scripted(runs=["save one;save two;recall;sleep 60", "recall"]).dispatch()
    worker = site.work()
    site.noted("checkpoint")
    worker.kill()
    site.sqs.expire()
    site.run("work", "--once")
    assert [note.value for note in site.notes("checkpoint")] == ["two", "two"]


def test_what_an_open_poll_brings_after_sigterm_goes_straight_back(site):
    worker = site.work(brief=False)
    site.until(lambda: site.sqs.calls("ReceiveMessage"))
    worker.signal()
    site.until(lambda: "Stopping" in worker.output)
    Scripted().dispatch()
    assert worker.wait() == 0
    assert site.sqs.depth()["visible"] == site.sqs.count("received") == 1 and not site.notes(
        "start"
    )


def test_a_second_ctrl_c_exits_at_once(site):
    Scripted(runs=["block"]).dispatch()
    worker = site.work("--grace", 600)
    [run] = site.noted("start")
    worker.signal(signal.SIGINT)
    site.until(lambda: "Stopping" in worker.output)
    worker.signal(signal.SIGINT)
    assert worker.wait() == 130 and not is_alive(run.pid)


def test_restart_lets_the_job_finish_and_spares_workers_started_later(stored_site):
    site = stored_site
    site.run("restart")
    Scripted(runs=["gate gate"]).dispatch()
    worker = site.work("--grace", 0)
    site.noted("start")
    site.run("restart")
    site.until(lambda: "a restart was asked for" in worker.output)
    site.open_gate()
    assert worker.wait() == 0 and len(site.notes("start")) == len(site.notes("done")) == 1


def probe(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=5) as reply:
            return reply.status, json.load(reply)["status"]
    except urllib.error.HTTPError as reply:
        return reply.status, json.load(reply)["status"]
    except OSError:
        return None


def test_health_tells_ready_busy_disconnected_and_draining_apart(site):
    port = free_port()
    worker = site.work("--health-port", port)
    site.until(lambda: probe(port, "/ready") == (200, "ready"))
    site.sqs.configure(down=True)
    site.until(lambda: probe(port, "/ready") == (503, "disconnected"))
    assert probe(port, "/live") == (200, "disconnected")
    site.sqs.configure(down=False)
    Scripted(runs=["freeze"]).dispatch()
    site.noted("start")
    assert probe(port, "/live") == probe(port, "/ready") == (200, "busy")
    worker.signal()
    site.until(lambda: probe(port, "/ready") == (503, "draining"))
    assert probe(port, "/live") == (200, "draining")


def test_a_worker_whose_processes_cannot_start_is_stuck(site):
    (site.folder / "hang.py").write_text(
        "import sys, time, tests.support.app\n"
        "if sys.argv[0] == '-c': time.sleep(600)\n"
        "import sqsjobs.worker.health; sqsjobs.worker.health.STUCK_AFTER_S = 1\n"
    )
    port = free_port()
    site.set(TEST_FRESH_PYTHON=1)  # The app tells a job process by its command line.
    site.work("--health-port", port, "--app", "hang")
    site.until(lambda: probe(port, "/live") == (503, "stuck"))


def test_reload_picks_up_a_change_and_survives_a_syntax_error(site):
    def save(text):
        source = f"from tests.support.app import *\nclass Hi(Job):\n  def handle(self): {text}\n"
        (site.folder / "live.py").write_text(source)

    save("note('v1')")
    site.sqs.send({"job": "live.Hi"})
    worker = site.start("work", "--reload", "--app", "live", "--processes", 1)
    try:
        site.noted("v1")
        save("note('v2'")
        site.until(lambda: "start again when you save" in worker.output)
        assert "SyntaxError" in worker.output
        save("note('v3', time.time())")
        site.sqs.send({"job": "live.Hi"})
        site.noted("v3")
    finally:
        assert worker.stop() == 0
    assert not any(is_alive(note.pid) for note in site.notes("v3"))
