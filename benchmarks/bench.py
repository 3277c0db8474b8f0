"""One measurement's surroundings: a fresh stand-in, and a contender's processes."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.environments import HERE, python
from tests.support.standin import LOOPBACK_ONLY, StandIn, until

LATENCY_MS = 10


class Tree:
    """A process and all that it starts."""

    def __init__(self, process):
        self.root = psutil.Process(process.pid)

    def members(self):
        return [self.root, *self.root.children(recursive=True)]

    def cpu(self):
        return sum(sum(each.cpu_times()[:4]) for each in self.members())

    def megabytes(self):
        return sum(each.memory_full_info().pss for each in self.members()) / 1e6

    def is_at_rest(self):
        before = self.cpu()
        time.sleep(0.5)
        return self.cpu() - before < 0.1

    def kill(self):
        for each in self.members():
            with suppress(psutil.NoSuchProcess):
                each.kill()


class Bench(ExitStack):
    def __init__(self, library, **variables):
        super().__init__()
        self.library, self.module = library, f"with_{library.replace('-', '_')}"
        self.sqs = self.enter_context(StandIn())
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        ours = {"SQSJOBS_APP": self.module, "PYTHONPATH": HERE / "contenders"}
        given = LOOPBACK_ONLY | ours | {"AWS_ENDPOINT_URL": self.sqs.url} | variables
        self.environment = os.environ | {name: str(value) for name, value in given.items()}

    def __enter__(self):
        with ExitStack() as unless_it_works:
            unless_it_works.callback(self.close)
            if self.library == "sqsjobs":
                self.run("-m", "sqsjobs", "provision")
            elif self.library != "dramatiq":  # which makes its own
                self.sqs.call("CreateQueue", QueueName="default")
            self.sqs.configure(latency_ms=LATENCY_MS)
            unless_it_works.pop_all()
        return self

    def start(self, *arguments, **pipes):
        command = [python(self.library), *map(str, arguments)]
        process = subprocess.Popen(command, env=self.environment, cwd=self.folder, **pipes)
        self.callback(process.wait)
        self.callback(lambda: process.poll() is None and Tree(process).kill())
        return process

    def run(self, *arguments):
        process = self.start(*arguments, stdout=subprocess.PIPE, text=True)
        output = process.communicate(timeout=900)[0]
        assert process.returncode == 0, arguments
        return output

    def produce(self, how, count):
        """Seconds, and seconds of CPU. One more job than `count` is sent, to connect."""
        return map(float, self.run("-m", self.module, how, count).split()[-2:])

    def worker(self, *shape):
        """A worker that has started and come to rest."""
        log = self.enter_context((self.folder / "log").open("w"))
        polls = self.sqs.calls("ReceiveMessage")
        tree = Tree(self.start("-m", self.module, "work", *shape, stdout=log, stderr=log))
        until(lambda: self.sqs.calls("ReceiveMessage") > polls, 120, self.log)
        until(tree.is_at_rest, 120, self.log)
        return tree

    def log(self):
        return (self.folder / "log").read_text()

    def stock(self, count, queue="default", samples=None):
        """Fill a queue with hidden copies of what the contender's own producer sent."""
        samples = samples or self.sqs.peek(queue)
        self.sqs.call("PurgeQueue", queue)
        self.sqs.configure(latency_ms=0)

        def send_ten(first):
            entries = [
                {
                    "Id": str(number),
                    "MessageBody": samples[number % len(samples)]["Body"],
                    "MessageAttributes": samples[0].get("MessageAttributes", {}),
                    "DelaySeconds": 900,
                }
                for number in range(first, min(first + 10, count))
            ]
            self.sqs.call("SendMessageBatch", queue, Entries=entries)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(send_ten, range(0, count, 10)))
        self.sqs.configure(latency_ms=LATENCY_MS)

    def wait_for_deletes(self, count, seconds):
        """The stand-in's figures once so many are deleted, or the time is up."""
        deadline = time.monotonic() + seconds
        while (stats := self.sqs.stats())["counts"].get("deleted", 0) < count:
            if time.monotonic() > deadline:
                break
            time.sleep(0.25)  # each look costs the stand-in time
        return stats
