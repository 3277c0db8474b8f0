"""Large and encrypted payloads, with S3 on moto."""

import json
import os
import zlib
from base64 import b64decode, b64encode
from uuid import uuid4

import pytest

from sqsjobs import failed
from sqsjobs._util import clock
from sqsjobs.aws import clients, s3
from sqsjobs.aws_lambda import handler
from sqsjobs.connections import sqs
from sqsjobs.core.message import packing
from sqsjobs.errors import ConfigurationError, PayloadError
from sqsjobs.testing import lambda_event, receive_lambda_event
from tests.support.app import Eager, Scripted, Secret

DAY = 86_400
KEY_1, KEY_2 = (b64encode(bytes([n]) * 32).decode() for n in (1, 255))


def noise(size):
    return b64encode(os.urandom(size * 3 // 4)).decode()


def run_one(site):
    event = receive_lambda_event(limit=1, wait=2)
    assert handler(event) == {"batchItemFailures": []}
    site.sqs.call("DeleteMessage", "default", ReceiptHandle=event["Records"][0]["receiptHandle"])


@pytest.fixture
def bucket(site, moto_url):
    name = f"payloads-{uuid4()}"
    site.set(SQSJOBS_BUCKET=name, AWS_ENDPOINT_URL_S3=moto_url)
    site.provision("default")
    return name


def objects(bucket):
    return [each["Key"] for each in clients.client("s3").list_objects_v2(Bucket=bucket)["Contents"]]


def test_only_what_saves_a_billed_request_is_compressed(site):
    for padding in ("x" * 60_000, noise(100_000), "x" * 100_000, "x" * 5_000_000):
        Scripted(padding=padding).dispatch()
    assert ["packed" in body for body in site.sqs.bodies()] == [False, False, True, True]
    site.run("work", "--stop-when-empty")
    assert sorted(run.size for run in site.notes("start")) == [60_000, 100_000, 100_000, 5_000_000]


def test_past_the_limits_the_error_says_what_to_do(site, monkeypatch):
    with pytest.raises(PayloadError, match="Set SQSJOBS_BUCKET and run: sqsjobs provision"):
        Scripted(padding=noise(2_000_000)).dispatch()
    with pytest.raises(PayloadError, match="the most is 67,108,864"):
        Scripted(padding="x" * packing.MAX_PAYLOAD).dispatch()
    site.set(SQSJOBS_BUCKET="absent")
    assert site.sqs.size() == 0


def test_the_queues_own_limit_decides_what_goes_to_the_bucket(site, bucket):
    site.sqs.call("SetQueueAttributes", "default", Attributes={"MaximumMessageSize": "262144"})
    site.set()
    Scripted(padding=noise(200_000)).dispatch()
    Scripted(padding=noise(300_000)).dispatch()
    assert ["objects" in body for body in site.sqs.bodies()] == [False, True]


def test_an_object_outlives_retries_duplicates_and_ten_days_among_the_failed(site, bucket):
    Eager(padding=noise(2**21), runs=["raise"] * 3 + ["ok"]).dispatch()
    original = site.sqs.bodies()[0]
    for _ in range(3):
        run_one(site)
    copied = []
    clients.client("s3").meta.events.register(
        "before-call.s3.CopyObject", lambda **_: copied.append(1)
    )
    clock.offset += 10 * DAY
    assert failed.sweep()[0].renewed == 1 and len(copied) == 1  # its age starts again
    failed.retry(all=True)
    run_one(site)
    site.sqs.send(original)  # as if its delete had failed
    run_one(site)
    assert [run.size for run in site.notes("start")] == [2**21] * 5
    assert len(objects(bucket)) == 1 and site.failures() == []


def test_the_bucket_removes_objects_only_after_any_message_could_have_expired(site, bucket):
    [rule] = s3.S3Bucket(bucket).expiry_rules()
    Scripted(padding=noise(2**21)).dispatch()
    assert objects(bucket)[0].startswith(rule["Filter"]["Prefix"]) and rule["Status"] == "Enabled"
    assert rule["Expiration"]["Days"] * DAY > DAY + 2 * sqs.DEAD_LETTER_RETENTION
    assert [each["created"] for each in site.json("provision")] == [False, False]


def test_a_missing_object_fails_only_its_job(site, bucket):
    Scripted(key="lost", padding=noise(2**21)).dispatch()
    clients.client("s3").delete_object(Bucket=bucket, Key=objects(bucket)[0])
    Scripted(key="fine", padding=noise(2**21)).dispatch()
    site.run("work", "--stop-when-empty")
    assert [note.key for note in site.notes("done")] == ["fine"]
    assert "is not in the bucket" in site.failures()[0]["text"]


def test_decompression_is_bounded(site):
    bomb = zlib.compress(b'{"padding": "' + b"x" * packing.MAX_PAYLOAD + b'"}')
    packed = {"zip": "zlib", "text": b64encode(bomb).decode()}
    handler(lambda_event({"job": "tests.support.app.Scripted", "packed": packed}))
    assert "unpacks to more than" in site.failures()[0]["text"] and not site.notes("start")


def test_a_failure_always_finds_room(site, caplog):
    caplog.set_level("CRITICAL", "sqsjobs")

    class Verbose(Scripted):
        def handle(self):
            raise ValueError("😀\ud800\x00" * 500_000)

    full = json.dumps({"job": "tests.support.app.Scripted", "data": {"runs": ["raise"]}, "x": ""})
    Verbose(padding=noise(980_000)).dispatch()
    site.sqs.send("\t" * 1_048_576)
    site.sqs.send(
        full.replace('"raise"]', f'"raise"], "padding": "{"x" * (2**20 - 15 - len(full))}"')
    )
    for _ in range(3):
        run_one(site)
    foreign, unreadable, verbose = failed.find()
    assert verbose.error.startswith("ValueError: 😀") and "in handle" in verbose.traceback
    assert unreadable.data == {"body": "\t" * 1_048_576}
    assert foreign.error == "ValueError: it broke" and len(foreign.data["padding"]) > 10**6


def test_an_encrypted_payload_is_unreadable_on_the_queue_and_survives_a_rotation(site):
    site.set(SQSJOBS_KEYS=KEY_1)
    Secret(key="hunter2", runs=["raise", "ok"]).dispatch()
    queued = json.dumps(site.sqs.peek())
    site.set(SQSJOBS_KEYS=f"{KEY_2}, {KEY_1}")
    run_one(site)
    id = failed.find()[0].id
    shown = site.run("failed", "show", id).stdout + site.run("failed", "export").stdout
    assert "hunter2" not in queued + json.dumps(site.sqs.peek("default-failed")) + shown
    failed.retry(id)
    Secret(key="new").dispatch()
    assert len({body["packed"]["key"] for body in site.sqs.bodies()}) == 2
    site.run("work", "--stop-when-empty")
    assert {note.key for note in site.notes("done")} == {"hunter2", "new"}


def test_a_tampered_moved_or_unencrypted_message_does_not_run(site):
    site.set(SQSJOBS_KEYS=KEY_1)
    body = json.loads(lambda_event(Secret())["Records"][0]["body"])
    sealed = bytearray(b64decode(body["packed"]["text"]))
    sealed[20] ^= 1
    forgeries = [
        body | {"packed": body["packed"] | {"text": b64encode(sealed).decode()}},
        body | {"id": "another"},
        body | {"job": "tests.support.app.Scripted"},
        {"job": body["job"], "data": {}},
        {"job": body["job"], "packed": {"text": b64encode(b"{}").decode()}},
    ]
    handler(lambda_event(*forgeries))
    assert [each["type"] for each in site.failures()] == ["UnreadableMessage"] * 5
    assert site.notes() == []


def test_a_key_that_has_not_been_deployed_yet_is_waited_for(site):
    site.set(SQSJOBS_KEYS=KEY_2)
    event = lambda_event(Secret())
    site.set(SQSJOBS_KEYS=KEY_1)
    handler(event)
    assert site.sqs.depth()["delayed"] == 1 and site.failures() == []


@pytest.mark.parametrize(("keys", "advice"), [("", "need a key"), ("hunter2", "Key 1 in")])
def test_a_missing_or_bad_key_stops_the_dispatch(site, keys, advice):
    site.set(SQSJOBS_KEYS=keys)
    with pytest.raises(ConfigurationError, match=f"{advice}.*openssl rand") as error:
        Secret().dispatch()
    assert "hunter2" not in str(error.value) and site.sqs.size() == 0
