"""Promises 1 and 2 when SQS, the store or the credentials fail."""

import json
import signal
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sqsjobs import dispatch_many
from tests.support.app import Scripted, Thrice
from tests.support.site import is_alive


@pytest.fixture
def relay(site):
    """Stands between workers and SQS. `relay.look(action, headers)` may stall or refuse a call."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            target = self.headers["X-Amz-Target"]
            status, answer = 400, server.look(target.partition(".")[2], self.headers, body)
            if not answer:
                request = urllib.request.Request(site.sqs.url, body, {"X-Amz-Target": target})
                try:
                    reply = urllib.request.urlopen(request)
                except urllib.error.HTTPError as refusal:
                    reply = refusal
                with reply:
                    status, answer = reply.status, json.load(reply)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.look = lambda *_: None
        server.handle_error = lambda *_: None  # a worker may be gone before its answer
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        site.set(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", [{"down": True}, {"error_rate": 1}, {"lost_reply_rate": 1}])
def test_the_worker_backs_off_through_an_outage_and_resumes(site, fault):
    worker = site.work()
    site.until(lambda: site.sqs.calls("ReceiveMessage"))
    site.sqs.configure(**fault)
    site.until(lambda: worker.output.count("Trying again in") >= 3)
    site.sqs.configure(**dict.fromkeys(fault, 0))
    dispatch_many([Scripted()] * 5)
    site.noted("done", 5)
    pauses = [line["message"].split()[-1] for line in worker.lines if "Trying" in str(line)]
    assert float(pauses[2][:-2]) > float(pauses[0][:-2]) and "Traceback" not in worker.output


def test_throttling_and_a_server_that_never_answers_are_outlived(site, relay):
    seen, forever = [], threading.Event()

    def look(action, headers, body):
        if action == "ReceiveMessage":
            seen.append(action)
            if len(seen) == 1:
                forever.wait(60)
            if len(seen) <= 6:
                return {"__type": "ThrottlingException", "message": "Slow down."}

    relay.look = look
    Scripted().dispatch()
    site.work()
    site.noted("done", timeout=60)
    forever.set()


def test_an_outcome_reached_during_an_outage_is_stored_after_it(site):
    Thrice(key="retry", runs=["gate gate;raise", "ok"]).dispatch()
    Scripted(key="done", runs=["gate gate"]).dispatch()
    worker = site.work("--concurrency", 2)
    site.noted("start", 2)
    site.sqs.configure(down=True)
    (site.folder / "gate").touch()
    site.until(lambda: "not stored yet" in worker.output)
    site.sqs.configure(down=False)
    site.drained()
    assert [run.attempts for run in site.notes("start", "retry")] == [1, 2]
    assert len(site.notes("start", "done")) == 1


def test_refused_batch_entries_cause_no_duplicate(site):
    dispatch_many(Scripted(key=str(n)) for n in range(300))
    site.sqs.configure(entry_fail_rate=0.3)
    site.work()
    site.drained()
    assert len(site.notes("start")) == site.sqs.count("received") == 300


@pytest.mark.parametrize("how", ["taken", "unreachable"])
def test_a_lost_lease_stops_the_job_uncharged(site, how):
    Scripted(runs=["spawn;block", "ok"]).dispatch()
    worker = site.work("--lease", 3)
    [child] = site.noted("child")
    if how == "taken":
        site.sqs.expire()
        site.sqs.call("ReceiveMessage", "default", VisibilityTimeout=600, WaitTimeSeconds=2)
    else:
        site.sqs.configure(down=True)
    site.until(lambda: not is_alive(child.pid) and not is_alive(child.child))
    assert "is lost" in worker.output
    site.sqs.configure(down=False)
    site.sqs.expire()
    site.drained()
    assert [run.attempts for run in site.notes("start")] == [1, 1] and site.failures() == []


def test_a_slow_renewal_cannot_overwrite_a_backoff(stored_site, relay):
    site, stalled, go_on = stored_site, threading.Event(), threading.Event()
    site.provision("line.fifo")

    def look(action, headers, body):
        if action == "ChangeMessageVisibilityBatch" and not stalled.is_set():
            stalled.set()
            go_on.wait(30)

    relay.look = look
    Thrice(runs=["gate gate;retry 600"]).dispatch(queue="line.fifo")
    worker = site.work("--queue", "line.fifo", "--lease", 12)
    assert stalled.wait(30)
    (site.folder / "gate").touch()
    site.until(lambda: '"retry"' in worker.output)
    worker.signal()
    site.until(lambda: "Stopping" in worker.output)
    go_on.set()
    assert worker.wait() == 0 and site.sqs.calls("ChangeMessageVisibilityBatch") == 2
    assert site.sqs.peek("line.fifo")[0]["HiddenFor"] > 500 and "lost" not in worker.output


@pytest.mark.parametrize("action", ["ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility"])
def test_a_denied_action_stops_the_worker_and_is_named(site, action):
    Scripted(runs=["sleep 1.5"]).dispatch()
    site.sqs.configure(deny=[action])
    done = site.run("work", "--lease", 2, "--processes", 1, "--brief-polls", check=False)
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert f"denied sqs:{action} on default" in done.stderr


def test_credentials_that_rotate_during_a_job_are_used_to_renew_and_delete(
    site, relay, monkeypatch
):
    (site.folder / "keys.py").write_text(
        "import datetime as d, json\n"
        "soon = d.datetime.now(d.UTC) + d.timedelta(minutes=5)\n"
        "print(json.dumps({'Version': 1, 'AccessKeyId': open('key').read(),"
        " 'SecretAccessKey': 's', 'SessionToken': 't', 'Expiration': soon.isoformat()}))"
    )
    (site.folder / "config").write_text(f"[default]\ncredential_process={sys.executable} keys.py")
    (site.folder / "key").write_text("FIRST")
    Scripted(runs=["gate gate"]).dispatch()
    used = {}
    relay.look = lambda action, headers, body: used.update({action: headers["Authorization"]})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    site.set(AWS_CONFIG_FILE=site.folder / "config")
    site.work("--lease", 6)
    site.noted("start")
    (site.folder / "key").write_text("SECOND")
    site.until(lambda: "SECOND" in used.get("ChangeMessageVisibilityBatch", ""))
    (site.folder / "gate").touch()
    site.drained()
    assert "=SECOND/" in used["DeleteMessageBatch"] and "/us-east-1/sqs/" in used["ReceiveMessage"]


def test_the_workers_own_calls_are_signed_as_they_are_sent_and_use_the_proxy(site, relay):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    verified = {}

    def look(action, headers, body):
        names = headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
        request = AWSRequest("POST", site.sqs.url, {name: headers[name] for name in names}, body)
        request.context["timestamp"] = headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials("test", "test"), "sqs", "us-east-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        verified[action] = headers["Authorization"].endswith(signer.signature(text, request))

    Scripted().dispatch()
    relay.look = look
    variables = {"http_proxy": f"127.0.0.1:{relay.server_port}", "no_proxy": ""}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (variables | {"AWS_ENDPOINT_URL": site.sqs.url}).items():
            patch.setenv(name, value)
        site.run("work", "--once")
    assert verified["ReceiveMessage"] and verified["DeleteMessageBatch"]


@pytest.mark.parametrize("store", ["down", "absent"])
def test_plain_jobs_run_without_the_store_and_commands_say_how_to_get_one(site, moto_url, store):
    endpoint = moto_url if store == "absent" else "http://127.0.0.1:9"
    site.set(SQSJOBS_STORE="absent", AWS_ENDPOINT_URL_DYNAMODB=endpoint)
    Thrice(runs=["save a;retry 0", "ok"]).dispatch()
    site.work()
    site.noted("done")
    error = site.run("pause", "default", check=False).stderr
    assert ("Run: sqsjobs provision" if store == "absent" else "got no answer") in error


def test_a_worker_that_was_frozen_past_its_lease_gives_the_job_up(site):
    Scripted(runs=["block", "gate never"]).dispatch()
    frozen = site.work("--lease", 2)
    [first] = site.noted("start")
    frozen.signal(signal.SIGSTOP)
    site.work()
    site.noted("start", 2)
    frozen.signal(signal.SIGCONT)
    site.until(lambda: not is_alive(first.pid))
    assert site.sqs.depth()["in_flight"] == 1 and site.failures() == []
