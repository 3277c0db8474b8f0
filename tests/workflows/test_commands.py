"""`sqsjobs batch` and `sqsjobs schedule`."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from sqsjobs import batch, configure, schedule, stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.cli import main
from tests.workflows.app import Work
from tests.workflows.helpers import mend


@pytest.fixture
def run(jobs, capsys, monkeypatch):
    monkeypatch.setattr(log, "disabled", False)

    def command(*arguments, fails=False):
        with pytest.raises(SystemExit) as exit:
            main(arguments)
        out, err = capsys.readouterr()
        assert bool(exit.value.code) == fails, err
        return err if fails else json.loads(out) if "--json" in arguments else out

    return command


def test_list_show_retry_and_cancel(jobs, run):
    assert run("batch", "list") == "There are no batches.\n"
    members = [Work(), Work(), Work(bad=True)]
    first = batch(members, name="\x1b[2J[red]", allow_failures=True).dispatch(queue="rows")
    jobs.drain(raise_failures=False)
    second = batch([Work()]).dispatch()
    assert [row["state"] for row in run("batch", "list", "--json")] == ["running", "finished"]
    for text in run("batch", "list"), run("batch", "show", first.id):
        assert "100%" in text and "[red]" in text and "\x1b" not in text
    mend()
    assert run("batch", "retry", first.id) == "Retried 1 job(s).\n"
    jobs.drain("rows")
    shown = run("batch", "show", first.id, "--watch", "--json")
    assert (shown["total"], shown["done"], shown["failed"], shown["finished"]) == (3, 3, 0, True)
    assert "already finished" in run("batch", "cancel", first.id, fails=True)
    assert run("batch", "cancel", second.id, "--json")["state"] == "cancelling"
    assert "is not a batch's id" in run("batch", "show", "import-7", fails=True)


def test_watching_draws_a_bar_until_the_batch_has_finished(app_site):
    found, (terminal, other_end) = batch([Work()] * 3).dispatch(), pty.openpty()
    command = [sys.executable, "-m", "sqsjobs", "batch", "show", found.id, "--watch"]
    variables = os.environ | {"TERM": "xterm"}
    watch = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=other_end, env=variables)
    app_site.enter_context(watch)
    app_site.callback(watch.kill)
    os.close(other_end)
    drawn = b""
    while b"0/3" not in drawn:
        drawn += os.read(terminal, 4096)
    app_site.work()
    with suppress(OSError):  # how Linux ends a terminal's output
        while os.read(terminal, 4096):
            pass
    assert b"100%" in watch.stdout.read()
    os.close(terminal)


def test_list_and_run_the_schedule(jobs, run):
    assert "Nothing is scheduled" in run("schedule", "list")
    assert "Nothing is scheduled" in run("schedule", "work", fails=True)
    jobs.advance(3600 - clock.now() % 3600)
    schedule(Work(), "0 0 29 2 *", tz="Asia/Tokyo")
    schedule(Work(), "@hourly")
    hourly, leap = run("schedule", "list", "--json")
    assert (hourly["job"], hourly["cron"]) == ("tests.workflows.app.Work", "0 * * * *")
    assert leap["next_at"].endswith("-02-29T00:00:00+09:00")
    assert "Asia/Tokyo" in run("schedule", "list")
    (sent,) = run("schedule", "run", "--json")
    assert (sent["id"], sent["status"]) == (jobs.dispatches[0].id, "queued")
    assert run("schedule", "run") == "Nothing is due.\n"
    stores.stand_in = None
    configure(store="none")
    assert "The scheduler needs the store" in run("schedule", "run", fails=True)


def test_a_scheduler_with_no_store_does_not_start(site):
    site.set(SQSJOBS_APP="tests.workflows.app", TEST_CRON="@daily")
    for process in site.start("schedule", "work"), site.work("--schedule"):
        assert process.wait() == 1 and "sqsjobs provision" in process.output
