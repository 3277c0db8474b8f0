"""What a worker writes to the store for the dashboard: its own state, and its runs."""

import asyncio
import os
import socket
import threading
from contextlib import suppress
from functools import partial
from uuid import uuid4

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.errors import SqsJobsError, StoreMissing
from sqsjobs.telemetry import heartbeats, history
from sqsjobs.telemetry.metrics import RunCounts
from sqsjobs.worker import health
from sqsjobs.worker.background import NO_STORE_PAUSE_S, in_daemon_thread
from sqsjobs.worker.supervisor import Supervisor

FIRST_WRITE_AFTER_S = 1  # By then the job processes have usually started.
LAST_WRITE_TIMEOUT_S = 2


async def keep_writing(worker: Supervisor) -> None:
    """Write a heartbeat at each interval, and remove it when cancelled."""
    if stores.location() == "none":
        return
    heartbeat = _Heartbeat(worker)
    due_at = worker.now() + FIRST_WRITE_AFTER_S
    try:
        while True:
            await asyncio.sleep(due_at - worker.now())
            await heartbeat.write(is_alive=True)
            has_no_store = isinstance(heartbeat.last_error, StoreMissing)
            pause = NO_STORE_PAUSE_S if has_no_store else heartbeats.INTERVAL_S
            due_at = max(due_at + pause, worker.now())
    finally:
        if not heartbeat.last_error:
            with suppress(TimeoutError):
                await asyncio.wait_for(heartbeat.write(is_alive=False), LAST_WRITE_TIMEOUT_S)


class _Heartbeat:
    def __init__(self, worker: Supervisor) -> None:
        self.last_error: SqsJobsError | None = None
        self._worker = worker
        self._id = str(uuid4())
        self._started_at = clock.now()
        self._runs = RunCounts()
        # Without this lock, a slow write could land after the removal and bring the worker back.
        self._write_lock = threading.Lock()
        worker.observers.append(self._runs.count)

    async def write(self, is_alive: bool) -> None:
        # Counts that cannot be written are dropped. Written later, they would show as a false peak.
        runs = RunCounts(self._runs)
        self._runs.clear()
        state = self._state() if is_alive else None
        empty_queues = self._worker.poller.empty_queues()
        try:
            await in_daemon_thread(partial(self._write_to_store, state, runs, empty_queues))
        except SqsJobsError as error:
            if not (self.last_error or isinstance(error, StoreMissing)):
                log.warning("The dashboard will lack this worker's figures. %s", error)
            self.last_error = error
        else:
            self.last_error = None

    def _write_to_store(
        self, state: heartbeats.Worker | None, runs: RunCounts, empty_queues: list[str]
    ) -> None:
        with self._write_lock:
            if state:
                heartbeats.write(self._id, state)
            else:
                heartbeats.remove(self._id)
            history.record(self._worker.config.queues, runs, empty_queues)

    def _state(self) -> heartbeats.Worker:
        worker = self._worker
        return heartbeats.Worker(
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(worker.config.queues),
            status=health.status(worker),
            processes=worker.config.processes,
            concurrency=worker.config.concurrency,
            running=len(worker.pool.running_jobs()),
            jobs_run=worker.jobs_run,
            started_at=self._started_at,
            seen_at=clock.now(),
        )
