"""The chaos drill: mixed jobs through three workers, while they and their queue are abused."""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from sqsjobs import DispatchError, connections, dispatch_many, failed
from sqsjobs.testing.aws import moto_server
from tests.chaos import jobs as app
from tests.chaos.audit import audit
from tests.chaos.wire import Wire
from tests.support import servers
from tests.support.site import Site
from tests.support.standin import LOOPBACK_ONLY, StandIn

FAULTS = {"error_rate": 0.05, "lost_reply_rate": 0.02, "entry_fail_rate": 0.05}
SHAPES = [(2, 1), (1, 8), (2, 4)]  # each worker's processes and concurrency
BLOWS = ["SIGKILL child", "SIGKILL child", "SIGKILL supervisor", "SIGTERM"]
JOBS_A_SECOND, SLICE, BLOW_EVERY, LONGEST = 300, 100, 1.5, 600


class Fleet:
    """Three workers, restarted as an orchestrator would."""

    def __init__(self, site, queues, seed):
        self.site, self.queues, self.chance = site, queues, random.Random(seed)
        self.workers = [self._start(shape) for shape in SHAPES]
        self.blows, self.died = Counter(), []

    def strike(self, blows):
        blow, place = self.chance.choice(blows), self.chance.randrange(len(SHAPES))
        worker = self.workers[place]
        with suppress(psutil.NoSuchProcess):
            if '"outcome"' not in worker.output or not (children := worker.children()):
                return  # it has not taken a job yet
            if blow == "SIGKILL child":
                self.chance.choice(children).kill()
            else:
                worker.signal(signal.SIGTERM if blow == "SIGTERM" else signal.SIGKILL)
                self.workers[place] = self._start(SHAPES[place])
            self.blows[blow] += 1

    def replace_the_dead(self):
        for place, worker in enumerate(self.workers):
            if worker.process.poll() is not None:
                # One that cannot reach its queue as it starts says so and exits.
                self.died += [worker.log.name] * ("Working on" in worker.output)
                self.workers[place] = self._start(SHAPES[place])

    def _start(self, shape):
        flags = "--processes", shape[0], "--concurrency", shape[1], "--lease", 10
        return self.site.start("work", "--queue", ",".join(self.queues), *flags)


def produce(jobs, give_up_at):
    """Dispatch them at a steady pace, and again where that fails. Returns when each was sent."""
    sent_at = {}
    for start in range(0, len(jobs), SLICE):
        unsent = jobs[start : start + SLICE]
        sent_at |= {job.key: time.time() for job in unsent}
        while unsent and time.monotonic() < give_up_at:
            try:
                dispatch_many(unsent)
                unsent = []
            except DispatchError as error:
                unsent = sorted(error.jobs, key=lambda job: job.key)
            time.sleep(SLICE / JOBS_A_SECOND)
    return sent_at


def failed_keys(queues, give_up_at):
    """From a whole scan. A sweep that a blow cut short hides records until its leases end."""
    while not (found := failed.find(queue=queues)).complete:
        print(f"A scan was partial, with {len(found)} failed job(s).")
        assert time.monotonic() < give_up_at, "Some failed jobs stay hidden."
    return {job.data["key"] for job in found}


def drill(site, network, options):
    harsh, fifo = not options.only_sigterm, options.connection == "sqs"
    queues = ["default", *[app.FIFO] * fifo]
    without = [app.Crashing] * (not harsh) + [app.Ordered] * (not fifo)
    jobs = app.mix(options.jobs, options.seed, without)
    site.provision(*queues)
    fleet, began = Fleet(site, queues, options.seed), time.monotonic()
    site.until(lambda: all("Working on" in each.output for each in fleet.workers), 120)
    outage_at = time.monotonic() + options.jobs / JOBS_A_SECOND / 3
    least = ["SIGTERM"] * 3 if options.only_sigterm else BLOWS
    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce, jobs, began + LONGEST)
        while not producing.done() or Counter(least) - fleet.blows:
            assert time.monotonic() < began + LONGEST, "The drill ran out of time."
            if harsh:
                network.configure(**FAULTS, down=0 < time.monotonic() - outage_at < options.outage)
            time.sleep(BLOW_EVERY)
            fleet.strike(list(Counter(least) - fleet.blows) or least)  # each kind, then any
            fleet.replace_the_dead()
    network.configure(**dict.fromkeys(FAULTS, 0), down=False)

    def drained():
        fleet.replace_the_dead()
        time.sleep(0.5)
        return not any(sum(connections.get().describe(queue)[-3:]) for queue in queues)

    site.until(drained, LONGEST)
    listed = failed_keys(queues, began + 2 * LONGEST)
    found = audit(jobs, producing.result(), site.notes(), listed) | {"workers died": fleet.died}
    print(f"{len(jobs):,} jobs on {options.connection} in {time.monotonic() - began:.0f} s")
    print(f"  blows: {dict(fleet.blows)}\n  listed as failed: {len(listed)}")
    for trouble, keys in found.items():
        print(f"  {trouble}: {len(keys)}", keys[:10] or "")
    # Crashes and lost replies repeat jobs, and each killed child may cost one job a try.
    allowed = {"repeated": len(jobs), "charged": fleet.blows["SIGKILL child"]} if harsh else {}
    return all(len(keys) <= allowed.get(trouble, 0) for trouble, keys in found.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--outage", type=float, default=30, help="in seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--connection", choices=["sqs", "postgres", "redis"], default="sqs")
    parser.add_argument("--only-sigterm", action="store_true", help="then nothing may run twice")
    parser.add_argument("--keep", type=Path, help="a new folder for the ledger and the logs")
    options = parser.parse_args()
    os.environ.update(LOOPBACK_ONLY)
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=not options.keep)
        network = sqs = stack.enter_context(StandIn(latency_ms=2))
        if options.connection == "sqs":
            dynamodb = stack.enter_context(moto_server())
            settings = {"SQSJOBS_STORE": "chaos", "AWS_ENDPOINT_URL_DYNAMODB": dynamodb}
        else:
            url = stack.enter_context(getattr(servers, options.connection)())
            network = stack.enter_context(Wire(url))
            settings = {"SQSJOBS_STORE": network.url, "SQSJOBS_CONNECTION": network.url}
        site = stack.enter_context(Site(sqs, folder, os.environ.__setitem__))
        site.set(SQSJOBS_APP=app.__name__, **settings)
        passed = drill(site, network, options)
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
