"""What a worker tells of itself: a heartbeat in the store, and `/metrics` on its health port."""

import asyncio
import os
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from uuid import uuid4

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.errors import SqsJobsError, StoreMissing
from sqsjobs.telemetry import heartbeats, history, prometheus
from sqsjobs.telemetry.metrics import RunCounts
from sqsjobs.worker import health
from sqsjobs.worker.background import NO_STORE_PAUSE, in_thread
from sqsjobs.worker.supervisor import Supervisor

FIRST_BEAT = 1  # by when the job processes have usually started
LAST_BEAT_PATIENCE = 2


async def serve_health(worker: Supervisor, host: str, port: int) -> None:
    tally, slots = RunCounts(), worker.config.processes * worker.config.concurrency
    worker.observers.append(tally.count)

    def metrics() -> str:
        return prometheus.render(tally, running=_running(worker), slots=slots)

    await health.serve(worker, host, port, {"/metrics": metrics})


async def heartbeat(worker: Supervisor) -> None:
    """Keep the worker on the dashboard's list, and add its runs to the history."""
    if stores.location() == "none":
        return
    heart, due = _Heart(worker), time.monotonic() + FIRST_BEAT
    try:
        while True:
            await asyncio.sleep(due - time.monotonic())
            await heart.beat(alive=True)
            pause = (
                NO_STORE_PAUSE if isinstance(heart.trouble, StoreMissing) else heartbeats.INTERVAL_S
            )
            due = max(due + pause, time.monotonic())
    finally:
        if not heart.trouble:
            with suppress(TimeoutError):
                await asyncio.wait_for(heart.beat(alive=False), LAST_BEAT_PATIENCE)


class _Heart:
    def __init__(self, worker: Supervisor) -> None:
        self.trouble: SqsJobsError | None = None
        self._worker, self._id, self._started_at = worker, str(uuid4()), clock.now()
        self._tally = RunCounts()
        self._writing = threading.Lock()  # or a slow beat could land after the last one
        worker.observers.append(self._tally.count)

    async def beat(self, alive: bool) -> None:
        # Counts that cannot be written are dropped: later, they would show as a false peak.
        runs = RunCounts(self._tally)
        self._tally.clear()
        try:
            await in_thread(partial(self._write, self._state() if alive else None, runs))
        except SqsJobsError as error:
            if not (self.trouble or isinstance(error, StoreMissing)):
                log.warning("The dashboard will lack this worker's figures. %s", error)
            self.trouble = error
        else:
            self.trouble = None

    def _write(self, state: heartbeats.Worker | None, runs: RunCounts) -> None:
        with self._writing:
            if state:
                heartbeats.write(self._id, state)
            else:
                heartbeats.remove(self._id)
            history.record(self._worker.config.queues, runs, self._worker.intake.known_empty())

    def _state(self) -> heartbeats.Worker:
        worker, config = self._worker, self._worker.config
        return heartbeats.Worker(
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(config.queues),
            status=health.status(worker),
            processes=config.processes,
            concurrency=config.concurrency,
            running=_running(worker),
            jobs_run=worker.jobs_run,
            started_at=self._started_at,
            seen_at=clock.now(),
        )


def _running(worker: Supervisor) -> int:
    """A runner also holds the jobs that it will start next."""
    return sum(min(len(each.tasks), worker.config.concurrency) for each in worker.pool.runners)
