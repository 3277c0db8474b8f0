"""The drill's jobs. Each run writes to the ledger when it starts and when it finishes."""

import asyncio
import os
import threading
import time
import uuid
from contextvars import ContextVar
from pathlib import Path
from typing import ClassVar

from sqsjobs import Job
from sqsjobs._util import clock
from sqsjobs.middleware import RateLimited, WithoutOverlapping
from tests.support.ledger import note

FIFO_QUEUE = "ordered.fifo"
RETRY_DELAY_S = 1  # The length of every backoff and release.
RATE_LIMIT = 5
RATE_PERIOD_S = 1

_asked_at = ContextVar("asked_at", default=None)


class Quick(Job):
    """Succeeds at once. All the other jobs derive from it."""

    key: str  # The job's name in the ledger, such as "job-17".

    # A SIGKILL from outside looks like the OOM killer's, so it can cost a healthy job a try.
    tries = 6
    backoff = RETRY_DELAY_S

    # What the job does when nothing goes wrong around it.
    succeeds: ClassVar[bool] = True
    planned_tries: ClassVar[int] = 1
    planned_releases: ClassVar[int] = 0

    def handle(self):
        run = self.note_start()
        self.work(run)
        note("finished", self.key, run=run)

    def note_start(self):
        """Write the start of a run to the ledger, and return an id for that run."""
        run = uuid.uuid4().hex
        note("started", self.key, run=run, attempt=self.attempts, asked_at=_asked_at.get())
        return run

    def work(self, run):
        pass


class Async(Quick):
    async def handle(self):
        run = self.note_start()
        await asyncio.sleep(0.005)
        note("finished", self.key, run=run)


class Slow(Quick):
    def work(self, run):
        time.sleep(0.2)


class Delayed(Quick):
    delay = 5


class Flaky(Quick):
    """Succeeds on its third try."""

    planned_tries = 3

    def work(self, run):
        if self.attempts < self.planned_tries:
            raise ConnectionError("not yet")


class Releasing(Quick):
    """Releases itself once."""

    planned_releases = 1

    def work(self, run):
        marker = Path(os.environ["TEST_FOLDER"], f"released-{self.key}")
        if not marker.exists():
            marker.touch()
            self.release(RETRY_DELAY_S)


class Ordered(Quick):
    account: int

    queue = FIFO_QUEUE

    def group_key(self):
        return self.account


class OrderedFlaky(Ordered, Flaky):
    pass


class Failing(Quick):
    tries = 2
    succeeds = False
    planned_tries = 2

    def work(self, run):
        raise ValueError("never")


class Hanging(Failing):
    timeout = 1

    def work(self, run):
        time.sleep(600)


class Crashing(Failing):
    def work(self, run):
        os._exit(3)


class Unique(Quick):
    shop: int

    unique_for = 3600

    def unique_key(self):
        return self.shop

    def work(self, run):
        time.sleep(0.05)


class Locked(Quick):
    lock: int

    timeout = 10

    def middleware(self):
        return [WithoutOverlapping(self.lock, shared=True)]

    def work(self, run):
        time.sleep(0.03)


class LockedHanging(Locked):
    """Times out while it holds its lock, and leaves a thread that works until it is killed."""

    timeout = 1
    tries = 1
    succeeds = False

    def work(self, run):
        threading.Thread(target=self.keep_working, args=[run], daemon=True).start()
        time.sleep(600)

    def keep_working(self, run):
        while True:
            note("working", self.key, run=run)
            time.sleep(0.05)


class Limited(Quick):
    tenant: int

    def middleware(self):
        # The limit admits the job at some moment between this one and the start of its run.
        _asked_at.set(clock.now())
        return [RateLimited(self.tenant, limit=RATE_LIMIT, per=RATE_PERIOD_S)]
