"""An installation to test as its users would: real commands, workers and Lambda processes."""

import json
import os
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import psutil

from sqsjobs import settings
from sqsjobs._util import clock
from sqsjobs.operations.queues import provision
from tests.support import ledger, python
from tests.support.function import Function
from tests.support.standin import until

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Worker:
    def __init__(self, arguments, log):
        self.log = log
        with log.open("ab") as output:
            self.process = python.start("-m", "sqsjobs", *arguments, stdout=output, stderr=output)

    @property
    def output(self):
        return self.log.read_text()

    @property
    def lines(self):
        return [json.loads(line) for line in self.output.split("\n")[:-1] if line[:1] == "{"]

    def children(self):
        return psutil.Process(self.process.pid).children()

    def signal(self, number=signal.SIGTERM):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.signal()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Site(ExitStack):
    def __init__(self, sqs, folder, setenv):
        super().__init__()
        self.sqs, self.folder, self._setenv = sqs, folder, setenv
        self.workers = []
        self.set(
            AWS_ENDPOINT_URL=sqs.url,
            SQSJOBS_APP="tests.support.app",
            SQSJOBS_STORE="none",
            PYTHONPATH=str(ROOT),
            TEST_FOLDER=str(folder),
        )

    def set(self, **variables):
        """For this process and for those that it starts from now on."""
        for name, value in variables.items():
            self._setenv(name, str(value))
        settings.configure()

    def provision(self, *queues):
        list(provision(queues))

    def run(self, *arguments, check=True, input=""):
        return python.run("-m", "sqsjobs", *arguments, check=check, input=input)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def start(self, *arguments):
        worker = Worker(arguments, self.folder / f"worker-{len(self.workers)}.log")
        self.workers.append(worker)
        self.callback(worker.kill)
        return worker

    def work(self, *flags, brief=True):
        """Start a worker, of one process unless the flags say otherwise."""
        return self.start("work", "--processes", 1, *flags, *["--brief-polls"] * brief)

    def function(self, **options):
        return self.enter_context(Function(self.sqs, self.folder, **options))

    def advance(self, seconds):
        """Move every process's clock, and end SQS's delays and leases."""
        clock.offset += seconds
        (self.folder / "clock.new").write_text(str(clock.offset))
        os.replace(self.folder / "clock.new", self.folder / "clock")
        self.sqs.expire()

    def logs(self):
        """Return the end of each worker's and function's output."""
        return "".join(f"\n{log.read_text()[-3000:]}" for log in self.folder.glob("*.log"))

    def until(self, condition, timeout=30):
        return until(condition, timeout, lambda: f"{self.sqs.stats()['queues']}{self.logs()}")

    def drained(self, *queues, timeout=30):
        self.until(lambda: not any(map(self.sqs.size, queues or ["default"])), timeout)

    def open_gate(self, name="gate"):
        """Let the jobs go on that wait in a `gate` step."""
        (self.folder / name).touch()

    def skip_delays_until(self, condition, timeout=30):
        """Wait for the condition, and meanwhile move time past the delay of each waiting job."""

        def check():
            depths = self.sqs.stats()["queues"].values()
            is_idle = not any(depth["in_flight"] or depth["visible"] for depth in depths)
            if is_idle and any(depth["delayed"] for depth in depths):
                self.advance(15)
            return condition()

        return self.until(check, timeout)

    def notes(self, what=None, key=None):
        return ledger.read(what, key)

    def noted(self, what, count=1, key=None, timeout=30):
        """Wait for that many entries in the ledger, and return them."""
        self.until(lambda: len(self.notes(what, key)) >= count, timeout)
        return self.notes(what, key)

    def failures(self, queue="default-failed"):
        return [body["failure"] for body in self.sqs.bodies(queue)]
