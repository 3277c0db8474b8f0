"""Listing, retrying, forgetting and sweeping failed jobs, from the library and the command line."""

import json
import os
import pty
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from click.testing import CliRunner
from pydantic import BaseModel, SecretStr

from sqsjobs import Job, dispatch_many, failed
from sqsjobs._util import clock
from sqsjobs.aws_lambda import handler
from sqsjobs.cli import cli
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.errors import ConfigurationError, QueueNotFound
from sqsjobs.failed import scan, sweeper
from sqsjobs.testing import lambda_event, receive_lambda_event
from tests.dashboard.app import add_failed_job
from tests.support.app import Async, Eager, Scripted

DAY = 86_400
DEAD_LETTERS = "default-failed"


@pytest.fixture(autouse=True)
def quiet(caplog, monkeypatch):
    caplog.set_level("CRITICAL", "sqsjobs")
    monkeypatch.setattr(sweeper, "_next_sweep", {})


def fail(*jobs, queue=None):
    event = lambda_event(*jobs, queue=queue)
    handler(event)
    return [json.loads(record["body"])["id"] for record in event["Records"]]


def fill(site, count):
    """Put that many failed jobs on the dead-letter queue, by copying a real one."""
    fail(Scripted(runs=["raise"]))
    [body] = site.sqs.bodies(DEAD_LETTERS)
    for start in range(1, count, 10):
        ids = map(str, range(start, min(start + 10, count)))
        entries = [{"Id": id, "MessageBody": json.dumps(body | {"id": id})} for id in ids]
        site.sqs.call("SendMessageBatch", DEAD_LETTERS, Entries=entries)


def redrive(site, queue="default"):
    while site.sqs.size(queue):
        site.sqs.call("ReceiveMessage", queue, VisibilityTimeout=0, MaxNumberOfMessages=10)


def test_list_show_retry_and_forget(site):
    kept, dropped = (Eager(key=key, runs=["raise"] * 3 + ["ok"]).dispatch().id for key in "ab")
    site.run("work", "--stop-when-empty")
    listed = {job["id"]: job for job in site.json("failed", "list")}
    assert listed.keys() == {kept, dropped}
    assert listed[kept]["error"] == "ValueError: it broke" and listed[kept]["attempts"] == 3
    assert datetime.now(UTC) - datetime.fromisoformat(listed[kept]["failed_at"]) < timedelta(
        hours=1
    )
    shown = site.run("failed", "show", f" {kept.upper()} ").stdout
    assert 'raise ValueError("it broke")' in shown and '"key": "a"' in shown

    assert "Would retry 2" in site.run("failed", "retry", "--all", "--dry-run").stdout
    assert "--yes" in site.run("failed", "forget", "--all", check=False).stderr
    assert site.run("failed", "retry", check=False).returncode == 2
    assert site.sqs.depth(DEAD_LETTERS)["visible"] == 2
    partly = site.run("failed", "retry", kept, "nonsense", check=False)
    assert partly.returncode == 1 and "Retried 1" in partly.stdout and "nonsense" in partly.stderr
    site.run("failed", "forget", dropped)
    site.run("work", "--once")
    last = site.notes("start")[-1]
    assert (last.id, last.attempts) == (kept, 1) and site.sqs.size(
        DEAD_LETTERS
    ) == site.sqs.size() == 0


def test_filters_and_grouping(site, no_long_polls):
    site.provision("mail")
    [old] = fail(Scripted(runs=["raise"]))
    clock.offset += 7200
    [mail] = fail(Scripted(runs=["fail"]), queue="mail")
    [new] = fail(Async(runs=["raise"]))
    hour_ago = datetime.fromtimestamp(clock.now() - 3600, UTC)

    def found(**filters):
        return [job.id for job in failed.find(**{"queue": ["default", "mail"]} | filters)]

    assert found() == [new, mail, old] and found(queue="mail") == [mail]
    assert found(job=Async) == found(job="async") == found(job="tests.*.As*") == [new]
    assert found(error=ValueError) == [new, old] and found(error="GAVE up") == [mail]
    assert found(since=hour_ago) == [new, mail] and found(until=hour_ago) == [old]
    groups = site.json("failed", "list", "-q", "default,mail", "--by", "error", "--since", "1 day")
    assert [(g["error"], g["count"]) for g in groups] == [("ValueError", 2), ("ManuallyFailed", 1)]
    with pytest.raises(ConfigurationError, match="Say which"):
        failed.forget(job=None)
    assert failed.forget([]) == [] and len(failed.forget(failed.find(queue="mail"))) == 1
    assert found() == [new, old]


def test_secrets_are_masked_escapes_are_text_and_an_export_is_whole_and_private(site):
    class Login(BaseModel):
        password: SecretStr

    class Hook(Job):
        url: str
        logins: list[Login]

        def handle(self):
            raise ValueError("\x1b[2J[bold]")

    [id] = fail(Hook(url="https://example.com", logins=[{"password": "hunter2"}]))
    assert failed.find()[0].masked_data() == {"url": "https://example.com", "logins": "*" * 10}
    shown = site.run("failed", "show", id).stdout + site.run("failed", "list").stdout
    assert "hunter2" not in shown and "\x1b" not in shown and r"\x1b[2J[bold]" in shown
    site.run("failed", "export", "out.jsonl")
    exported = json.loads((site.folder / "out.jsonl").read_text())
    assert exported["data"]["logins"] == [{"password": "hunter2"}]
    assert json.loads(exported["message"]) == site.sqs.bodies(DEAD_LETTERS)[0]
    assert stat.S_IMODE((site.folder / "out.jsonl").stat().st_mode) == 0o600
    assert "new file" in site.run("failed", "export", "out.jsonl", check=False).stderr


def test_copies_are_one_row_and_all_of_them_go(site):
    fail(Scripted(runs=["raise"]))
    site.sqs.send(site.sqs.bodies(DEAD_LETTERS)[0], DEAD_LETTERS)
    assert len(failed.find()) == len(failed.retry(all=True)) == 1
    assert (site.sqs.size(), site.sqs.size(DEAD_LETTERS)) == (1, 0)


def test_different_messages_with_one_id_are_each_listed_and_retried(site):
    for key in "ab":
        add_failed_job(site, "order-1", data={"key": key})
    add_failed_job(site, "ORDER-1")
    assert len(failed.retry("order-1")) == 2
    assert sorted(body["data"]["key"] for body in site.sqs.bodies()) == ["a", "b"]
    assert [body["id"] for body in site.sqs.bodies(DEAD_LETTERS)] == ["ORDER-1"]


def test_failures_that_differ_only_in_their_payload_are_not_copies(site):
    add_failed_job(site, "order-1")
    [body] = site.sqs.bodies(DEAD_LETTERS)
    site.sqs.send(body | {"data": {"key": "other"}}, DEAD_LETTERS)
    first, second = failed.find()
    assert len(failed.forget(first.key.upper())) == 1
    assert [left["data"] for left in site.sqs.bodies(DEAD_LETTERS)] == [second.data]


def test_forgetting_a_list_leaves_a_later_failure_of_the_same_job(site):
    add_failed_job(site, "a")
    listed = failed.find()
    failed.retry("a")
    add_failed_job(site, "a")
    forgotten = failed.forget(listed)
    assert (forgotten, forgotten.missing, site.sqs.size(DEAD_LETTERS)) == ([], ["a"], 1)


def test_a_failure_is_the_same_one_after_the_sweep_has_renewed_it(site):
    site.sqs.send("<é/>")
    redrive(site)
    fail(Scripted(runs=["raise"]))
    listed = failed.find()
    clock.offset += 5 * DAY
    assert failed.sweep()[0].renewed == 2
    assert len(failed.forget(listed)) == 2 and site.sqs.size(DEAD_LETTERS) == 0


@pytest.mark.parametrize("choice", ["--all", "a"])
def test_a_confirmation_covers_only_the_failures_that_it_listed(site, monkeypatch, choice):
    def fail_while_asking(question):
        assert question == "Forget these 2 failed job(s)?"
        add_failed_job(site, "a", text="unseen")

    monkeypatch.setattr("sqsjobs.cli.failed.confirm", fail_while_asking)
    add_failed_job(site, "a", text="first")
    add_failed_job(site, "a", text="second")
    done = CliRunner().invoke(cli, ["failed", "forget", choice], catch_exceptions=False)
    assert done.exit_code == 0 and "first" in done.stderr and "second" in done.stderr
    assert [failure["text"] for failure in site.failures()] == ["unseen"]


def test_an_unreadable_body_is_kept_whole_and_goes_back_as_it_came(site):
    handler(lambda_event("<é/>"))
    [job] = failed.retry(all=True)
    assert "Invalid JSON" in job.error and site.sqs.peek()[0]["Body"] == "<é/>"


def test_hundreds_are_listed_twice_and_retrying_one_leaves_the_rest(site):
    fill(site, 490)
    dispatch_many([Scripted()] * 10)
    redrive(site)
    site.sqs.configure(entry_fail_rate=0.05, error_rate=0.02)
    for _ in range(2):
        jobs = failed.find()
        assert jobs.complete and len(jobs) == 500
    assert [job.id for job in failed.retry("77")] == ["77"]
    assert sum(job.error.startswith("Redriven") for job in jobs) == 10
    assert jobs[0].expires_at - jobs[0].failed_at > timedelta(days=13.9)
    assert site.sqs.depth(DEAD_LETTERS) == {"visible": 499, "in_flight": 0, "delayed": 0}


def test_a_record_is_deleted_only_once_its_retry_is_queued(site):
    fill(site, 30)
    site.sqs.configure(deny=["SendMessage:default"])
    done = site.run("failed", "retry", "--all", check=False)
    assert done.returncode == 1 and "denied sqs:SendMessage" in done.stderr
    assert site.sqs.depth(DEAD_LETTERS)["visible"] == 30


def test_a_killed_retry_loses_nothing_and_keeps_to_its_rate(site):
    site.sqs.configure(count_lag_s=0)
    fill(site, 200)
    began = time.monotonic()
    command = site.start("failed", "retry", "--all", "--rate", 20)
    site.until(lambda: site.sqs.size() >= 20)
    command.kill()
    assert site.sqs.size() <= 20 * (time.monotonic() - began) + 4
    site.sqs.expire()
    assert failed.retry(all=True).complete
    assert (
        len({body["id"] for body in site.sqs.bodies()}) == 200 and site.sqs.size(DEAD_LETTERS) == 0
    )


def test_two_people_at_once_lose_nothing_and_a_partial_scan_says_so(site, monkeypatch):
    site.sqs.configure(count_lag_s=0)
    monkeypatch.setattr(scan, "HELD_ELSEWHERE_TIMEOUT_S", 1)
    fill(site, 600)
    site.until(lambda: site.sqs.call("ReceiveMessage", DEAD_LETTERS, VisibilityTimeout=600))
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda _: failed.retry(all=True), range(2)))
    assert not any(each.complete for each in both) and sum(map(len, both)) == site.sqs.size() == 599
    partial = site.run("failed", "list", "--json", check=False)
    assert partial.returncode == 1 and partial.stdout == "[]\n" and "did not see" in partial.stderr


def test_a_long_scan_shows_a_progress_bar_on_a_terminal(site):
    fill(site, 300)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "sqsjobs", "failed", "list", "--by", "job"]
    pipes = {"stdout": subprocess.PIPE, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, **pipes) as listing, open(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
        assert b"300/300" in shown and b"300" in listing.stdout.read()


def test_a_worker_renews_old_records_by_itself_and_only_old_ones(site):
    site.sqs.configure(count_lag_s=0)
    fail(Scripted(runs=["raise"]))
    [before] = site.sqs.peek(DEAD_LETTERS)
    site.advance(3 * DAY)
    site.run("work", "--once")
    assert site.sqs.peek(DEAD_LETTERS)[0]["MessageId"] == before["MessageId"]
    site.advance(2 * DAY)
    site.run("work", "--once")
    [after] = site.sqs.peek(DEAD_LETTERS)
    assert after["MessageId"] != before["MessageId"] and after["Body"] == before["Body"]


def test_with_a_store_one_worker_sweeps_for_all(stored_site):
    site = stored_site
    site.sqs.configure(count_lag_s=0)
    fail(Scripted(runs=["raise"]))
    for _ in range(2):
        site.run("work", "--once")
    assert site.sqs.peek(DEAD_LETTERS)[0]["Attributes"]["ApproximateReceiveCount"] == "1"


def test_a_redriven_job_runs_again_alone_and_a_second_redrive_is_final(site):
    for key in ("innocent", "killer"):
        Scripted(key=key, runs=["sleep 0.5"]).dispatch()
    redrive(site)
    assert [row["requeued"] for row in site.json("failed", "sweep")] == [2]
    for _ in range(4):
        Scripted(key="ordinary", runs=["sleep 0.2"]).dispatch()
    site.run("work", "--stop-when-empty", "--processes", 1, "--concurrency", 4)
    assert len(site.notes("done")) == 6
    starts = site.notes("start")
    for key in ("innocent", "killer"):
        [start] = site.notes("start", key)
        assert [other.key for other in starts if other.pid == start.pid] == [key]

    Scripted(key="twice").dispatch()
    for _ in range(2):
        redrive(site)
        failed.sweep()
    site.run("work", "--stop-when-empty")
    assert [(note.key, note.error) for note in site.notes("failed")] == [("twice", "Redriven")]
    assert not site.notes("start", "twice") and failed.sweep()[0].requeued == 0


def test_another_services_messages_are_left_alone(site):
    site.sqs.configure(settle_s=0)
    policy = site.sqs.call("GetQueueAttributes", "default", AttributeNames=["RedrivePolicy"])
    site.sqs.call("CreateQueue", QueueName="theirs", **policy)
    for body in ("<order/>", {"job": "theirs"}):
        site.sqs.send(body, "theirs")
    redrive(site, "theirs")
    before = [message["MessageId"] for message in site.sqs.peek(DEAD_LETTERS)]
    clock.offset += 10 * DAY
    assert failed.sweep()[0].seen == 0 and failed.forget(all=True) == []
    assert [message["MessageId"] for message in site.sqs.peek(DEAD_LETTERS)] == before


def test_queues_that_share_a_dead_letter_queue_are_all_swept(stored_site):
    site = stored_site
    site.sqs.configure(settle_s=0, count_lag_s=0)
    policy = site.sqs.call("GetQueueAttributes", "default", AttributeNames=["RedrivePolicy"])
    site.sqs.call("CreateQueue", QueueName="mail", **policy)
    site.sqs.send({"job": "tests.support.app.Scripted"}, "mail")
    redrive(site, "mail")
    handler({"sqsjobs": "tick", "queues": ["mail"]})
    assert (site.sqs.size("mail"), site.sqs.size(DEAD_LETTERS)) == (1, 0)


@pytest.mark.parametrize("again", [failed.sweep, partial(failed.retry, all=True)])
def test_a_redriven_message_that_would_outgrow_its_queue_is_queued_again(site, again):
    body = {"job": "tests.support.app.Scripted", "data": {"padding": "я" * 300_000}}
    site.sqs.send(json.dumps(body, ensure_ascii=False))  # Our encoding triples its size.
    redrive(site)
    again()
    handler(receive_lambda_event(wait=2))
    assert [run.size for run in site.notes("start")] == [300_000] and not site.sqs.size(
        DEAD_LETTERS
    )


def test_a_scan_that_began_on_a_lagging_count_and_a_false_empty_reads_on(site, monkeypatch):
    fill(site, 3)
    describe, receive = SqsConnection.describe, SqsConnection.receive
    polls = []

    def lagging(self, queue):
        return describe(self, queue) if polls else describe(self, queue)._replace(visible=0)

    def sparse(self, queue, **request):
        polls.append(queue)
        return receive(self, queue, **request) if len(polls) > 1 else []

    monkeypatch.setattr(SqsConnection, "describe", lagging)
    monkeypatch.setattr(SqsConnection, "receive", sparse)
    found = failed.find()
    assert len(found) == 3 and found.complete


@pytest.mark.parametrize("scan_all", [lambda queues: failed.find(queue=queues), sweeper.sweep])
def test_empty_dead_letter_queues_are_polled_side_by_side(site, monkeypatch, scan_all):
    site.provision(*(queues := ["a", "b", "c"]))
    together = threading.Barrier(len(queues), timeout=20)

    def receive(*arguments, **request):
        together.wait()
        return []

    monkeypatch.setattr(SqsConnection, "receive", receive)
    scan_all(queues)
    assert not together.broken


def test_a_failed_job_that_no_count_shows_yet_is_found(site, monkeypatch):
    ids, describe = fail(Scripted(runs=["raise"])), SqsConnection.describe
    monkeypatch.setattr(
        SqsConnection, "describe", lambda *a: describe(*a)._replace(visible=0, in_flight=0)
    )
    assert [job.id for job in failed.find(queue="default")] == ids


def test_a_blank_filter_chooses_nothing(site):
    with pytest.raises(ConfigurationError, match="Say which"):
        failed.forget(error=" ")


def test_a_queue_that_is_yet_to_be_made_does_not_hide_the_other_failed_jobs(site):
    class Early(Scripted):
        queue = "unmade"

    ids = fail(Scripted(runs=["raise"]))
    assert [job.id for job in failed.find()] == ids
    with pytest.raises(QueueNotFound, match="provision --queue unmade"):
        failed.find(queue="unmade")
    site.set(SQSJOBS_PREFIX="mistyped-")
    with pytest.raises(QueueNotFound, match="mistyped-default"):
        failed.find()
