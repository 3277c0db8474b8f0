"""What goes out through logging: job fields, EMF lines, and failures to Sentry."""

import gzip
import json
import logging
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sqsjobs import Job, telemetry
from sqsjobs._util.logs import TerminalFormat
from sqsjobs.core.execute.announce import OUTCOMES
from tests.support.app import Eager, Scripted

APP = "tests.telemetry.logged"


def run_everything(site, runtime, *flags):
    """Run all queued jobs, and return the output.

    A Lambda function is not shut down, so what it has not flushed stays unsent.
    """
    if runtime == "worker":
        worker = site.work(*flags)
        site.drained()
        assert worker.stop() == 0
        return worker.output
    function = site.function()
    site.until(lambda: function.poll() and not site.sqs.size())
    return function.log.read_text()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


@pytest.fixture
def sentry(site):
    """The error events that reach a Sentry server on loopback."""
    events = []

    class Ingest(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            events.extend(
                item for item in json_lines(gzip.decompress(body).decode()) if "exception" in item
            )
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ingest) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        site.set(SQSJOBS_APP=APP, SENTRY_DSN=f"http://key@127.0.0.1:{server.server_port}/1")
        yield events
        server.shutdown()


class LogTwice(Job):
    def handle(self):
        logging.getLogger("shop").warning("plain")
        logging.getLogger("shop").warning("extra", extra={"job_id": "mine", "job_name": "Mine"})


def test_job_fields_are_ordinary_attributes_that_extra_may_replace(jobs, caplog):
    telemetry.start()
    assert logging.Logger.makeRecord.__module__ == "logging"
    receipt = LogTwice().dispatch()
    jobs.drain()
    logging.getLogger("shop").warning("outside")

    records = [record for record in caplog.records if record.name == "shop"]
    no_job = {"job_name": "-", "job_id": "-"}
    formatter = logging.Formatter("%(job_name)s %(job_id)s %(message)s", defaults=no_job)
    assert [formatter.format(record) for record in records] == [
        f"{__name__}.LogTwice {receipt.id} plain",
        "Mine mine extra",
        "- - outside",
    ]
    # Some formatters look for fields in this way, and a QueueHandler may pickle the record.
    assert "job_id" in vars(records[0])
    assert pickle.loads(pickle.dumps(records[0])).job_id == receipt.id


@pytest.mark.parametrize("outcome", ["running", *OUTCOMES.values()])
def test_every_outcome_can_be_shown_on_a_terminal(outcome):
    fields = {"outcome": outcome, "job": "shop.Mail", "id": "1", "attempt": 1}
    line = TerminalFormat().format(logging.makeLogRecord({"sqsjobs": fields}))
    assert outcome.upper() in line and line.endswith("shop.Mail  1")


def test_the_apps_own_records_name_their_job_on_threads_and_on_the_loop(site):
    site.set(SQSJOBS_APP=APP)
    sent = {f"id-{n}": f"{APP}.{name}" for n, name in enumerate(["Talk", "TalkAsync"] * 3)}
    for id, job in sent.items():
        site.sqs.send({"id": id, "job": job, "data": {"word": id}})
    lines = json_lines(run_everything(site, "worker", "--concurrency", 4))
    theirs = [
        (line["message"], line["id"], line["job"]) for line in lines if "shop" in line.values()
    ]
    assert sorted(theirs) == [
        *((f"Saying {id}", id, job) for id, job in sent.items()),
        *[("With an id of its own", "theirs", f"{APP}.Talk")] * 3,
    ]


@pytest.mark.parametrize("runtime", ["worker", "lambda"])
def test_a_final_failure_reaches_sentry_once_and_without_its_secrets(site, sentry, runtime):
    for way in ("raise", "fail"):
        data = {"way": way, "token": "hunter2"}
        site.sqs.send({"id": way, "job": f"{APP}.Charge", "data": data})
    site.sqs.send('["hunter2"]')
    run_everything(site, runtime)
    errors = {event["exception"]["values"][-1]["type"]: event for event in sentry}
    assert len(sentry) == 4
    assert errors.keys() == {
        "ConnectionError",
        "ManuallyFailed",
        "LookupError",
        "UnreadableMessage",
    }
    raised = errors["ConnectionError"]
    assert raised["exception"]["values"][-1]["stacktrace"]["frames"][-1]["function"] == "handle"
    assert (raised["extra"]["job_id"], raised["extra"]["job_name"]) == ("raise", f"{APP}.Charge")
    assert "hunter2" not in json.dumps(sentry)


def test_a_timeout_reaches_sentry_though_its_process_was_killed(site, sentry):
    site.sqs.send(
        {"job": f"{APP}.Charge", "failures": 1, "data": {"way": "hang", "token": "hunter2"}}
    )
    run_everything(site, "worker")
    assert [event["exception"]["values"][-1]["type"] for event in sentry] == ["JobTimeout"]
    assert "hunter2" not in json.dumps(sentry)


@pytest.mark.parametrize("runtime", ["worker", "lambda"])
def test_emf_is_one_valid_line_for_each_run(site, runtime):
    site.set(SQSJOBS_EMF="Shop")
    Eager(runs=["release 0", "raise", "sleep 0.05"]).dispatch()
    site.sqs.send("not a job")
    lines = [line for line in json_lines(run_everything(site, runtime)) if "_aws" in line]
    counts = []
    for line in lines:
        [directive] = line["_aws"]["CloudWatchMetrics"]
        assert directive["Namespace"] == "Shop" and line["_aws"]["Timestamp"] > 1e12
        assert all(line[name] for names in directive["Dimensions"] for name in names)
        assert all(line[metric["Name"]] >= 0 for metric in directive["Metrics"])
        counts.append((line["Job"].rpartition(".")[2], directive["Metrics"][0]["Name"]))
    expected = [("Eager", "Done"), ("Eager", "Released"), ("Eager", "Retried")]
    assert sorted(counts) == [("(unknown)", "Failed"), *expected]
    assert lines[-1]["RunTime"] >= 50 and lines[-1]["Queue"] == "default"


def test_what_is_not_asked_for_is_not_imported_written_or_sent(site):
    Scripted().dispatch()
    assert "trace" not in site.sqs.bodies()[0]
    code = """
import sys
from sqsjobs.aws_lambda import handler
from sqsjobs.testing import receive_lambda_event
handler(receive_lambda_event("default", wait=2))
print([name for name in sys.modules if "telemetry" in name or "sentry" in name])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "['sqsjobs.telemetry']\n" and site.notes("done")
