"""The drill's jobs. Each writes its starts and its end to the ledger."""

import asyncio
import os
import random
import time
from pathlib import Path

from sqsjobs import Job
from tests.support.ledger import note

PAUSE = 1  # every backoff and release
FIFO = "ordered.fifo"


class Quick(Job):
    key: int

    # A SIGKILL from outside cannot be told from the OOM killer's, so it costs a lone job a try.
    tries = 6
    backoff = PAUSE

    def handle(self):
        note("start", self.key, attempts=self.attempts)
        self.work()
        note("done", self.key)

    def work(self):
        pass


class Awaiting(Quick):
    async def handle(self):
        note("start", self.key, attempts=self.attempts)
        await asyncio.sleep(0.005)
        note("done", self.key)


class Slow(Quick):
    def work(self):
        time.sleep(0.2)


class Delayed(Quick):
    delay = 5


class Flaky(Quick):
    def work(self):
        if self.attempts < 3:
            raise ConnectionError("not yet")


class Releasing(Quick):
    def work(self):
        marker = Path(os.environ["TEST_FOLDER"], f"released-{self.key}")
        if not marker.exists():
            marker.touch()
            self.release(PAUSE)


class Ordered(Quick):
    queue = FIFO

    def group_key(self):
        return self.key % 50


class OrderedFlaky(Ordered, Flaky):
    pass


class Doomed(Quick):
    tries = 2

    def work(self):
        raise ValueError("never")


class Hanging(Doomed):
    timeout = 1

    def work(self):
        time.sleep(600)


class Crashing(Doomed):
    def work(self):
        os._exit(3)


SHARES = {
    Quick: 6000,
    Awaiting: 1000,
    Slow: 200,
    Delayed: 800,
    Flaky: 500,
    Releasing: 300,
    Ordered: 1000,
    OrderedFlaky: 40,
    Doomed: 100,
    Hanging: 2,
    Crashing: 3,
}
RUNS = {Flaky: 3, OrderedFlaky: 3, Releasing: 2, Doomed: 2, Hanging: 2}  # when nothing goes wrong


def mix(count, seed, without=()):
    """At least one of each kind, and the rest by their shares."""
    kinds = [kind for kind in SHARES if not issubclass(kind, tuple(without))]
    chance = random.Random(seed)
    chosen = kinds + chance.choices(kinds, [SHARES[kind] for kind in kinds], k=count - len(kinds))
    chance.shuffle(chosen)
    return [kind(key=key) for key, kind in enumerate(chosen)]
