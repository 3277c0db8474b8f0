"""What a newcomer runs first: `make`, `dev` and the demo."""

import re
import signal
import subprocess
import sys

from tests.operations.test_commands import MAIL
from tests.support.site import ROOT, is_alive
from tests.support.terminal import python_in_second_terminal


def test_make_writes_a_job_that_runs(site, monkeypatch):
    monkeypatch.delenv("SQSJOBS_APP")
    assert "jobs/send_invoice.py" in site.run("make", "send-invoice").stdout
    (site.folder / "one.py").write_text("import os")
    for name in ("First", "Second"):
        site.run("make", name, "--async", "--app", "one")
    assert "already has" in site.run("make", "First", "--app", "one", check=False).stderr
    assert site.run("make", "../x", check=False).returncode == 2
    for name in ("SendInvoice", "Second"):
        assert f"{name} ran" in site.run("--app", "jobs,one", "dispatch", name, "--sync").stdout


def test_make_chooses_files_that_are_loaded_and_can_be_imported(site, monkeypatch):
    monkeypatch.delenv("SQSJOBS_APP")
    assert "SQSJOBS_APP=shop.jobs" in site.run("make", "HTTPCall", "--app", "shop.jobs").stdout
    site.set(SQSJOBS_APP="shop")
    for name in ("TestMail", "Import"):
        assert "SQSJOBS_APP" not in site.run("make", name, "--app", "shop.jobs").stdout
    assert [each["job"] for each in site.json("jobs")] == [
        "shop.jobs.http_call.HTTPCall",
        "shop.jobs.job_import.Import",
        "shop.jobs.job_test_mail.TestMail",
    ]


def in_second_terminal(site, *arguments):
    python_in_second_terminal(site.folder, "-m", "sqsjobs", *arguments)


def test_dev_follows_the_app_outlives_a_restart_and_leaves_no_orphan(site, monkeypatch):
    monkeypatch.delenv("SQSJOBS_APP")
    (site.folder / "post.py").write_text(MAIL)
    (site.folder / ".env").write_text("SQSJOBS_APP=post")
    site.set(SQSJOBS_PREFIX="mine-")
    dev = site.start("dev", "--port", 0)
    monkeypatch.delenv("SQSJOBS_PREFIX")
    site.until(lambda: "Working on default, line.fifo, mail" in dev.output, 60)

    (site.folder / "more.py").write_text(MAIL.replace('"mail"', '"later"'))
    (site.folder / ".env").write_text("SQSJOBS_APP=post,more")
    site.until(lambda: re.search("Working on .*later", dev.output), 60)
    in_second_terminal(site, "dispatch", "more.Mail", '{"to": "you"}')
    site.until(lambda: "mail to you" in dev.output)

    starts = dev.output.count("Working on")
    in_second_terminal(site, "restart")
    site.until(lambda: dev.output.count("Working on") > starts, 60)

    [worker] = dev.children()
    dev.kill()
    site.until(lambda: not is_alive(worker.pid), 60)


def test_dev_serves_a_second_terminal_whatever_dotenv_says(site):
    (site.folder / "post.py").write_text(MAIL)
    (site.folder / ".env").write_text("SQSJOBS_ENDPOINT_URL=http://127.0.0.1:9")
    site.sqs.reset()
    dev = site.start("dev", "--app", "post", "--port", 0, "--concurrency", 2)
    try:
        site.until(lambda: "Working on default, line.fifo, mail" in dev.output, 60)
        in_second_terminal(site, "dispatch", "Line", '{"to": "me"}')
        site.until(lambda: "mail to me" in dev.output)
        [worker] = dev.children()
    finally:
        dev.signal(signal.SIGINT)
        assert dev.wait() == 0
    assert not is_alive(worker.pid) and site.sqs.stats()["requests"] == 0


def test_dev_runs_a_command_and_passes_on_its_exit_code(site):
    assert site.run("dev", "--", "sh", "-c", "exit 7", check=False).returncode == 7
    site.run("dev", "--", sys.executable, "-m", "sqsjobs", "dispatch", "Scripted")
    assert site.notes("done")


def test_the_demo_shows_what_it_says(site):
    tour = [sys.executable, ROOT / "examples/demo/tour.py"]
    shown = subprocess.run(tour, capture_output=True, text=True, check=True).stdout
    expected = [
        "Order 42 is on its way.",
        "Reminded",
        '"attempt":2',
        "Order 42 is paid for.",
        'raise OSError("the printer is jammed")\nOSError',
        "Retried 1",
        "Order 43 is on its way.",
    ]
    assert re.search(".*".join(map(re.escape, expected)), shown, re.DOTALL), shown
    assert "Printed the label" in shown.partition("is mended")[2]


def test_stopping_dev_ends_all_that_its_command_started(site):
    dev = site.start("dev", "--port", 0, "--", "sh", "-c", "sleep 300 & echo child=$!; wait")
    child = int(site.until(lambda: re.search(r"child=(\d+)", dev.output), 60)[1])
    dev.stop()
    site.until(lambda: not is_alive(child))
