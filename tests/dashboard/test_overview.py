import re
import socket

import pytest

from sqsjobs import dispatch_many
from sqsjobs._util import clock
from sqsjobs.telemetry import history
from sqsjobs.telemetry.metrics import RunCounts
from tests.dashboard.app import add_failed_job
from tests.support.app import Scripted


def test_without_a_store_it_shows_the_counts_that_status_does(site, visitor):
    site.sqs.configure(count_lag_s=0)
    dispatch_many([Scripted()] * 3)
    Scripted().dispatch(queue="mail", delay=600)
    add_failed_job(site, "a", queue="mail")
    text = visitor.see("/")
    assert "Waiting In flight Delayed Failed default 3 0 0 0 mail 0 0 1 1" in text
    assert "Not shown: history, workers and pausing." in text and "sqsjobs provision" in text
    assert visitor.forms("pause") == []
    assert "needs the store" in visitor.submit("/queues/pause?queue=default")


def test_history_is_summed_over_the_chosen_span(stored_site, visitor):
    stored_site.sqs.configure(count_lag_s=0)
    clock.offset = 60 - clock.now() % 60 - 600 * 60
    for minutes_later, runs, seconds in [(0, 1000, 60), (540, 100, 2), (59, 10, 0.2)]:
        clock.offset += minutes_later * 60
        counts = RunCounts()
        for _ in range(runs):
            counts.count("default", ("shop.Order", "done", seconds, 1))
        dispatch_many([Scripted()] * (runs // 10))
        history.record(["default"], counts)
        stored_site.sqs.call("PurgeQueue", "default")
    clock.offset += 60
    text = visitor.see("/")
    assert "Runs a minute 10 10 in 30 minutes" in text and "default peak 1 0" in text
    assert "shop.Order default 10 0 0 1s 200ms" in text
    text = visitor.see("/", last="3h")
    assert "110 in 3 hours" in text and "default peak 10 0" in text
    text = visitor.see("/", last="24h")
    assert "1,110 in 24 hours" in text and "default peak 100 0" in text
    assert re.findall(r"Done: ([\d,]+)", text) == ["1,000", "100", "10"]
    assert "in 30 minutes" in visitor.see("/", last="for ever")


def test_skipped_and_cancelled_runs_are_in_the_chart(stored_site, visitor):
    counts = RunCounts()
    for outcome in ("skipped", "skipped", "cancelled"):
        counts.count("default", ("shop.Order", outcome, 0, 1))
    history.record([], counts)
    text = visitor.see("/")
    assert "Failed Skipped Cancelled" in text and "Skipped: 2 Cancelled: 1" in text


def test_pause_and_resume_are_the_commands_own(stored_site, visitor):
    visitor.see("/")
    assert "mail paused" in visitor.submit(visitor.forms("pause")[1])
    paused = [row["paused"] for row in stored_site.json("status", "--queue", "default,mail")]
    assert paused == [False, True]
    assert "mail paused" not in visitor.submit(*visitor.forms("resume"))
    visitor.submit("/queues/pause?queue=other")
    assert visitor.status == 404


@pytest.mark.parametrize("path", ["/", "/failed"])
def test_a_page_says_what_did_not_answer_and_does_not_hang(site, visitor, monkeypatch, path):
    monkeypatch.setattr("sqsjobs.dashboard.pages.READ_TIMEOUT_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        site.set(AWS_ENDPOINT_URL=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        text = visitor.see(path)
    assert "the queue default, the queue mail. There was no answer" in text
    assert "No failed jobs" not in text and "Waiting 0" not in text


def test_the_lambda_tick_records_depth_where_no_worker_does(stored_site, visitor):
    stored_site.sqs.configure(count_lag_s=0)
    dispatch_many([Scripted()] * 4)
    assert "errorType" not in stored_site.function().invoke({"sqsjobs": "tick"})
    stored_site.sqs.call("PurgeQueue", "default")
    assert "default peak 4 0" in visitor.see("/")
