"""The SQS stand-in as a process of its own, and the handle by which tests steer it."""

import http.client
import io
import json
import os
import time
from contextlib import closing
from urllib.error import HTTPError

from tests.support import python
from tests.support.loopback import LOOPBACK_ONLY as LOOPBACK_ONLY


def until(condition, timeout=30, what=""):
    """Wait for the condition to be true, and return its value."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still false after {timeout}s. {what() if what else ''}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.15)
    return value


class StandIn:
    """`rough` is true for all of SQS's rough behaviour, or a dict like `{"sparse": 2}` for some.

    `configure(rough=True)` and `configure(settle_s=0)` change it while the server runs.
    """

    module = "tests.support.sqs_sim"

    def __init__(self, latency_ms=0, rough=False):
        command = ["-m", self.module, "--port", 0, "--latency-ms", latency_ms]
        if rough is True:
            command.append("--rough")
        elif rough:
            command += ["--rough", *(f"{name}={value}" for name, value in rough.items())]
        ours, theirs = os.pipe()
        with open(ours) as output:
            with open(theirs, "w") as stdout:
                self.process = python.start(*command, stdout=stdout, cwd=python.ROOT, bare=True)
            self.url = output.readline().strip()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def post(self, path, body=None, headers=()):
        data = json.dumps(body or {}).encode()
        address = self.url.removeprefix("http://")
        with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
            connection.request("POST", path, data, dict(headers))
            reply = connection.getresponse()
            if reply.status != 200:
                raise HTTPError(path, reply.status, "", reply.headers, io.BytesIO(reply.read()))
            return json.load(reply)

    def call(self, action, queue=None, **request):
        """An SQS call as another service would make it."""
        request |= {"QueueUrl": f"{self.url}/123456789012/{queue}"} if queue else {}
        return self.post("/", request, {"X-Amz-Target": f"AmazonSQS.{action}"})

    def send(self, body, queue="default", **request):
        text = body if isinstance(body, str) else json.dumps(body)
        return self.call("SendMessage", queue, MessageBody=text, **request)["MessageId"]

    def set_max_receives(self, queue, count):
        found = self.call("GetQueueAttributes", queue, AttributeNames=["RedrivePolicy"])
        policy = json.loads(found["Attributes"]["RedrivePolicy"]) | {"maxReceiveCount": count}
        self.call("SetQueueAttributes", queue, Attributes={"RedrivePolicy": json.dumps(policy)})

    def configure(self, **faults):
        self.post("/_config", faults)

    def stats(self):
        return self.post("/_stats")

    def calls(self, action):
        return self.stats()["calls"].get(action, 0)

    def count(self, name):
        return self.stats()["counts"].get(name, 0)

    def depth(self, queue="default"):
        return self.stats()["queues"][queue]

    def size(self, queue="default"):
        return sum(self.depth(queue).values())

    def peek(self, queue="default"):
        return self.post("/_peek", {"queue": queue})

    def bodies(self, queue="default"):
        return [json.loads(message["Body"]) for message in self.peek(queue)]

    def expire(self):
        self.post("/_expire")

    def reset(self):
        self.post("/_reset")
