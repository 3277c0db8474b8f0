"""The drill's three workers, and the ways in which it stops them."""

import random
import signal
from collections import Counter
from contextlib import suppress
from enum import Enum

import psutil

from tests.support import python
from tests.support.ledger import note
from tests.support.site import Worker

LEASE_S = 10
WORKER_FLAGS = [
    ["--processes", 2, "--concurrency", 1],
    ["--processes", 1, "--concurrency", 8],
    ["--processes", 2, "--concurrency", 4],
]


class Disruption(Enum):
    KILL_WORKER = "SIGKILL to a worker"
    KILL_JOB_PROCESS = "SIGKILL to a job process"
    DEPLOY = "SIGTERM to a worker"


class RecordingWorker(Worker):
    def __init__(self, arguments, environment, log):
        self.log = log
        with log.open("ab") as output:
            command = ["-m", "tests.chaos.recording_worker", *arguments]
            self.process = python.start(*command, env=environment, stdout=output, stderr=output)

    @property
    def has_started(self):
        return "Working on" in self.output


class Fleet:
    """Keeps three workers running, as an orchestrator would. Leaving it kills them all."""

    def __init__(self, folder, queues, environment, seed):
        self.disruptions = Counter()
        self.crashed = []  # The logs of the workers that exited without being told to.
        self._folder = folder
        self._queues = queues
        self._environment = environment
        self._random = random.Random(seed)
        self._all_workers = []
        self._workers = [self._start(flags) for flags in WORKER_FLAGS]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for worker in self._all_workers:
            worker.kill()

    def has_started(self):
        return all(worker.has_started for worker in self._workers)

    def disrupt(self, disruption):
        """Do this to a random worker. Nothing happens if no worker has run a job yet."""
        working = [worker for worker in self._workers if '"outcome"' in worker.output]
        if not working:
            return
        worker = self._random.choice(working)
        with suppress(psutil.NoSuchProcess):
            if disruption is Disruption.KILL_JOB_PROCESS:
                job_processes = worker.children()
                if not job_processes:
                    return
                self._random.choice(job_processes).kill()
            elif disruption is Disruption.KILL_WORKER:
                note("worker killed", worker=worker.process.pid)
                worker.signal(signal.SIGKILL)
                self._replace(worker)
            else:
                worker.signal(signal.SIGTERM)
                self._replace(worker)
            self.disruptions[disruption] += 1

    def replace_exited_workers(self):
        for worker in list(self._workers):
            if worker.process.poll() is None:
                continue
            # A worker that cannot reach its queue as it starts is right to say so and exit.
            if worker.has_started:
                self.crashed.append(worker.log.name)
            self._replace(worker)

    def _replace(self, worker):
        index = self._workers.index(worker)
        self._workers[index] = self._start(WORKER_FLAGS[index])

    def _start(self, flags):
        arguments = ["work", "--queue", ",".join(self._queues), "--lease", LEASE_S, *flags]
        log = self._folder / f"worker-{len(self._all_workers)}.log"
        worker = RecordingWorker(arguments, self._environment, log)
        self._all_workers.append(worker)
        return worker
