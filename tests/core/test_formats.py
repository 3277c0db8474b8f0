"""What a release stored opens whole. The samples were written by that release: never edit them."""

import json
import math
import time
from base64 import b64decode
from uuid import uuid4

import pytest
from pydantic import BaseModel, SecretStr

from sqsjobs import Job, connections, current_job, failed, stores
from sqsjobs._util import clock
from sqsjobs.aws_lambda import handler
from sqsjobs.operations import controls
from sqsjobs.testing import lambda_event
from tests.support.site import ROOT

seen = []


class Sample(Job):
    text: str = ""
    raw: bytes = b""
    ratio: float = 0
    token: SecretStr = SecretStr("")

    job_name = "formats.Sample"
    tries = 3

    def handle(self):
        seen.append((self, self.attempts, current_job().checkpoint))


class Patch(BaseModel):
    name: str = ""
    size: int = 0


class Nested(Sample):
    patch: Patch

    job_name = "formats.Nested"


class Sealed(Sample):
    job_name = "formats.Sealed"
    encrypted = True


@pytest.fixture(params=sorted(ROOT.glob("tests/formats/core/*.json")), ids=lambda path: path.stem)
def stored(request, stored_site, moto_url):
    """The release's samples, with its records in the store and its objects in the bucket."""
    samples = json.loads(request.param.read_text())
    bucket = {"SQSJOBS_BUCKET": f"b-{uuid4()}", "AWS_ENDPOINT_URL_S3": moto_url}
    stored_site.set(SQSJOBS_KEYS=samples["key"], **bucket)
    stored_site.provision("default", "ordered.fifo")
    clock.offset = samples["written_at"] + 3600 - time.time()
    store = stores.get("")
    for item in samples["store items"]:
        store.call("PutItem", TableName=store.table, Item=item)
    for key, content in samples["objects"].items():
        connections.get().bucket().put(key, b64decode(content))
    seen.clear()
    return samples


def test_messages_and_their_objects_and_checkpoints(stored):
    expected = {
        "plain": (Sample(text="café"), 1, None),
        "exact": (Sample(raw=b"\xff\x00", ratio=math.inf, token="hush"), 1, None),
        "retried": (Sample(text="again"), 2, {"page": 3}),
        "checkpoint in the store": (Sample(text="again"), 1, {"page": 3}),
        "compressed": (Sample(text="x" * 100_000), 1, None),
        "encrypted": (Sealed(text="private"), 1, None),
        "in the bucket": (Sample(text="y" * 1_000_000), 1, None),
        "nested": (Nested(patch=Patch(size=2)), 1, None),
    }
    for body in stored["messages"].values():
        handler(lambda_event(body))
    assert dict(zip(stored["messages"], seen, strict=True)) == expected
    assert seen[-1][0].patch.model_fields_set == {"size"}


def test_failed_jobs(stored, site):
    for body in stored["failed jobs"]:
        site.sqs.send(body, "default-failed")
    unreadable, job = failed.find()
    assert (job.error, job.attempts, job.queue) == ("ValueError: it broke", 3, "default")
    assert job.data["text"] == "doomed" and "raise ValueError" in job.traceback
    assert unreadable.data == {"body": "not json"}
    failed.retry(job)
    handler(lambda_event(*site.sqs.bodies()))
    assert seen == [(Sample(text="doomed"), 1, None)]


def test_fifo_progress_and_controls(stored):
    event = lambda_event(stored["fifo"]["body"], queue="ordered.fifo", receives=2)
    event["Records"][0]["messageId"] = stored["fifo"]["id"]
    handler(event)
    assert seen == [(Sample(text="ordered"), 2, None)]
    assert controls.read().paused == ["mail"] and controls.read().restarted_at > 0


def test_a_message_that_has_only_follow_ups_left(jobs):
    called = []

    class FollowedUp(Job):
        job_name = "formats.FollowedUp"

        def handle(self):
            called.append("handle")

        def failed(self, error):
            called.append(type(error))

    samples = json.loads((ROOT / "tests/formats/follow_ups/v1.json").read_text())
    jobs.advance(60)
    handler(lambda_event(samples["failed() is left to do"]))
    assert called == [KeyError] and not failed.find()
