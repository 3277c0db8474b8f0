"""How job processes start, what they inherit, and what the worker does when its output blocks."""

import fcntl
import os
import signal

import pytest

from tests.support import python
from tests.support.app import Hasty, Scripted
from tests.support.site import is_alive

OPENS_A_SOCKET = """
import logging, os, socket
from sqsjobs import Job
from tests.support.app import note

opened_at_import = socket.socket()

class UseSocket(Job):
    def handle(self):
        note("socket", inode=os.fstat(opened_at_import.fileno()).st_ino)
        logging.getLogger("shop").warning("from the job")
"""


def test_a_replacement_process_shares_no_socket_with_an_earlier_one(site, start):
    (site.folder / "own.py").write_text(OPENS_A_SOCKET)
    site.set(SQSJOBS_APP="own", PYTHONPATH=f"{python.ROOT}:{site.folder}")
    start()
    for count in (1, 2, 3):
        site.sqs.send({"job": "own.UseSocket"})
        site.noted("socket", count)
        if count < 3:
            Scripted(runs=["exit"]).dispatch()
            site.noted("failed", count)
    assert len({note.inode for note in site.notes("socket")}) == 3


def test_on_lambda_each_process_logs_the_current_request_id(site):
    (site.folder / "own.py").write_text(OPENS_A_SOCKET)
    site.set(SQSJOBS_APP="own", PYTHONPATH=f"{python.ROOT}:{site.folder}")
    function = site.function()
    expected = []
    for crashes in (False, False, True, False, False):
        if crashes:
            Scripted(runs=["exit"]).dispatch()
        else:
            site.sqs.send({"job": "own.UseSocket"})
        function.poll(wait=5)
        expected += [] if crashes else function.request_ids[-1:]
    lines = [line for line in function.log.read_text().splitlines() if "from the job" in line]
    assert [line.split("\t")[2] for line in lines] == expected


def test_jobs_get_the_environment_unchanged(site, start):
    Scripted(key="first", runs=["environment PYTHONPATH;exit"]).dispatch()
    start()
    site.noted("failed")
    Scripted(key="in a replacement", runs=["environment PYTHONPATH"]).dispatch()
    seen = site.noted("environment", 2)
    assert [note.value for note in seen] == [os.environ["PYTHONPATH"]] * 2


def test_a_worker_whose_output_is_blocked_renews_its_leases_and_stops_when_told(site):
    unread, output = os.pipe()
    os.write(output, b"x" * fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, 4096))
    Scripted(runs=["gate never"]).dispatch()
    command = ["work", "--processes", 1, "--lease", 3, "--grace", 0, "--brief-polls"]
    with open(unread), open(output, "w") as full_pipe:
        worker = python.start("-m", "sqsjobs", *command, stdout=full_pipe, stderr=full_pipe)
        site.callback(worker.kill)
        site.until(lambda: site.sqs.calls("ChangeMessageVisibilityBatch") >= 2)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(20) == 0
    assert site.sqs.depth()["visible"] == 1 and len(site.notes("start")) == 1


def test_the_supervisor_and_its_processes_import_the_app_at_the_same_time(site):
    (site.folder / "own.py").write_text(
        "from tests.support.app import Scripted, note\n"
        "note('importing')\n"
        "Scripted().do('gate', 'gate')\n"
    )
    Scripted().dispatch()
    site.work("--app", "own", "--processes", 2)
    site.noted("importing", 3)
    site.open_gate()
    site.noted("done")
    assert len(site.notes("importing")) == 3


def test_a_replacement_takes_jobs_before_the_old_process_is_gone(site):
    Scripted(key="neighbour", runs=["gate never"]).dispatch()
    Hasty(key="culprit", runs=["gate never"]).dispatch()
    site.work("--concurrency", 2, "--grace", 300)
    old = site.noted("cleanup")[0].pid
    site.noted("process started", 2)
    Scripted(key="next").dispatch()
    assert site.noted("done")[0].pid != old and is_alive(old)


def test_an_error_of_our_own_in_a_job_process_is_shown_with_its_traceback(site):
    (site.folder / "own.py").write_text(
        "import tests.support.app\n"
        "from sqsjobs.runner.run_handle import RunHandle\n"
        "RunHandle.interrupt = lambda *_: 1 / 0\n"
    )
    Hasty(runs=["sleep 60"]).dispatch()
    worker = site.work("--app", "own")
    site.drained()
    assert "ZeroDivisionError" in worker.output and "_listen" in worker.output
    assert "memory" not in worker.output


def test_an_app_under_gevent_is_refused_by_name(site):
    pytest.importorskip("gevent")
    (site.folder / "own.py").write_text(
        "from gevent import monkey\nmonkey.patch_all()\nimport tests.support.app\n"
    )
    site.set(TEST_FRESH_PYTHON=1)
    done = site.run("work", "--app", "own", "--processes", 1, check=False)
    assert done.returncode and "gevent's monkey.patch_all()" in done.stderr
