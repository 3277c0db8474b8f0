"""The jobs of these tests. They write to the ledger, in the fake and in real workers alike."""

import asyncio
import os
import signal
import time
from datetime import datetime

from pydantic import SecretStr

from sqsjobs import Job, chain, current_job, schedule
from sqsjobs.middleware import RateLimited, WithoutOverlapping
from tests.support.app import Async, Scripted, is_open
from tests.support.ledger import note, read


class Work(Job):
    """A `bad` one fails until the file `mended` exists."""

    key: str = "work"
    bad: bool = False
    padding: str = ""

    def handle(self):
        note("ran", self.key, id=current_job().id, queue=current_job().queue)
        if self.bad and not is_open("mended"):
            raise ValueError(f"{self.key} is bad")


class OnMail(Work):
    queue = "mail"


class Sealed(Work):
    password: SecretStr
    encrypted = True

    def handle(self):
        note("ran", self.password.get_secret_value())


class Once(Work):
    unique_for = 3600


class Last(Work):
    debounce = 30

    def unique_key(self):
        return self.key.partition(":")[0]


class Report(Job):
    key: str

    def handle(self):
        found = current_job().batch
        note("report", self.key, counts=found and [found.total, found.done, found.failed])


class Spawn(Job):
    """Adds `width` children, each of which does the same, down to `depth`."""

    key: str = "0"
    width: int = 2
    depth: int = 1

    def handle(self):
        note("ran", self.key)
        if self.depth:
            below = {"width": self.width, "depth": self.depth - 1}
            children = (Spawn(key=f"{self.key[-8:]}.{n}", **below) for n in range(self.width))
            current_job().batch.add(children)


class AddsChain(Job):
    def handle(self):
        current_job().batch.add([chain(Work(key="first"), Work(key="second"))])


class Slow(Job):
    key: str = "slow"
    seconds: float = 1

    def handle(self):
        note("began", self.key)
        time.sleep(self.seconds)
        note("ended", self.key)


class Limited(Job):
    key: str
    limit: int = 50
    per: float = 1

    def middleware(self):
        return [RateLimited(self.key, limit=self.limit, per=self.per)]

    def handle(self):
        note("ran", self.key, attempts=self.attempts)


class Alone(Job):
    def middleware(self):
        return [WithoutOverlapping("all")]

    async def handle(self):
        began = time.time()
        await asyncio.sleep(0.03)
        note("ran", began=began, ended=time.time(), attempts=self.attempts)


class DiesHoldingLock(Job):
    tries, backoff, timeout = 2, 0, 3600

    def middleware(self):
        return [WithoutOverlapping()]

    def handle(self):
        note("ran")
        if len(read("ran")) == 1:
            os.kill(os.getpid(), signal.SIGKILL)


class HoldsLock(Scripted):
    timeout = 1

    def middleware(self):
        return [WithoutOverlapping(shared=True)]


class AsyncHoldsLock(Async):
    timeout = 1

    def middleware(self):
        return [WithoutOverlapping(shared=True)]


class Stamped(Job):
    at: datetime | None = None

    def handle(self):
        note("ran", "scheduled", id=current_job().id)


if cron := os.environ.get("TEST_CRON"):
    schedule(Stamped(), cron, tz="Europe/Paris")


def rows(count):
    """Two in a hundred are bad."""
    return (Work(key=str(n), bad=n % 50 == 7) for n in range(count))
