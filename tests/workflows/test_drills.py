"""Real workers and Lambda processes, the SQS stand-in, and moto's DynamoDB.

FULL_DRILLS=1 runs the batches with 2,000 and 10,000 members, and the limit with 1,000 jobs.
"""

import os
import subprocess
import sys
import time

import pytest

from sqsjobs import Batch, batch, chain, dispatch_many
from sqsjobs._util import clock
from tests.support import python
from tests.workflows.app import Alone, DiesHoldingLock, Limited, Report, Slow, Spawn, Work
from tests.workflows.helpers import mend, most_within, ran, reports

FULL = bool(os.environ.get("FULL_DRILLS"))

LOADER = """
import signal, sys
from sqsjobs import batch
from sqsjobs.core.dispatch import bulk_sender
from tests.support import python
from tests.workflows.app import Report, rows

def read():
    for job in rows(size):
        if job.key == stalls_at:  # so that it cannot finish before it is killed
            signal.pause()
        yield job

size, stalls_at = int(sys.argv[1]), sys.argv[2]
bulk_sender.WINDOW_JOBS = size // 5
callbacks = {name: Report(key=name) for name in ("then", "always")}
with batch(name="import", allow_failures=True, **callbacks).open(key="import-7") as found:
    found.add(read(), key=lambda job: job.key)
"""

PRODUCER = """
import os
from sqsjobs import stores
from tests.support import python
from tests.workflows.app import Once

stores.get("A test").read(("warm", "up"))
gate, opener = os.pipe()
for _ in range(50):
    if not os.fork():
        os.close(opener)
        os.read(gate, 1)
        os.write(1, f"{Once().dispatch().status}\\n".encode())
        os._exit(0)
os.close(opener)
for _ in range(50):
    os.wait()
"""


@pytest.mark.timeout(900)
def test_a_batch_is_exact_through_duplicates_and_kills(app_site):
    site, size = app_site, 2000 if FULL else 150
    bad = size // 50
    site.sqs.configure(duplicate_rate=0.05)
    load = [sys.executable, "-c", LOADER, str(size)]
    doomed = [site.work("--concurrency", 2, "--lease", 6) for _ in range(2)]
    site.work("--concurrency", 2)
    with subprocess.Popen([*load, str(size * 3 // 4)]) as loader:
        try:
            site.until(lambda: site.sqs.count("sent") > size * 0.45, timeout=300)
        finally:
            loader.kill()
    (half_built,) = site.json("batch", "list")
    assert half_built["state"] == "open" and half_built["total"] < size
    found, ended = Batch.get(half_built["id"]), []
    with subprocess.Popen([*load, "never"]) as loader:
        site.noted("ran", size * 0.55, timeout=300)
        for worker in doomed:
            worker.kill()
        site.work("--concurrency", 2)
        assert loader.wait(300) == 0

    def is_over():
        status = found.status()
        ended.append(status.total - status.pending)
        time.sleep(0.5)
        return status.finished and not site.sqs.size()

    site.until(is_over, timeout=600)
    assert ended == sorted(ended)
    assert (ran("report"), reports()["always"]) == (["always"], [size, size - bad, bad])
    assert set(ran()) == set(map(str, range(size)))
    mend()
    # A member that was delivered twice has failed twice, and each failure is retried.
    assert len({failure["id"] for failure in site.json("batch", "retry", found.id)}) == bad
    site.noted("report", key="then", timeout=120)
    site.drained()
    assert (ran("report"), found.done, found.failed) == (["always", "then"], size, 0)
    print(f"{size} members, {len(ran())} runs, {site.sqs.stats()['counts']}")


def test_a_batch_streamed_to_forty_busy_slots_neither_jams_nor_ends_early(app_site, empty):
    site, size = app_site, 10_000 if FULL else 1500
    site.set(SQSJOBS_STORE=empty("redis"))
    workers = [site.work("--concurrency", 20) for _ in range(2)]
    site.noted("process started", 2)
    began, members = time.monotonic(), (Work(key=str(n)) for n in range(size))
    found = batch(members, always=Report(key="always")).dispatch()
    site.until(lambda: found.finished, timeout=200)
    print(f"{size / (time.monotonic() - began):.0f} members a second")
    site.drained()
    assert (ran("report"), reports()["always"], len(ran())) == (["always"], [size, size, 0], size)
    assert {line["level"] for worker in workers for line in worker.lines} == {"info"}


# moto itself answers little faster than the limit, so Redis is what presses on it.
@pytest.mark.parametrize("store", ["dynamodb", "redis"] if FULL else ["redis"])
def test_a_limit_holds_over_three_workers(app_site, empty, store):
    site, size = app_site, 1000 if FULL else 250
    if store == "redis":
        site.set(SQSJOBS_STORE=empty(store))
    site.sqs.set_max_receives("default", 3)
    for _ in range(3):
        site.work()
    site.noted("process started", 3)
    dispatch_many([Limited(key="a")] * size)
    runs = site.noted("ran", size, timeout=200)
    site.drained()
    times, receives = [run.at for run in runs], site.sqs.count("received") / size
    busiest = most_within(1, times)
    print(f"{max(times) - min(times):.1f} s, {busiest} in a second, {receives:.2f} receives a job")
    assert (len(ran()), {run.attempts for run in runs}, site.failures()) == (size, {1}, [])
    assert busiest <= 50 + 3  # each worker may be between its admission and its start
    assert receives <= 3


def test_waiting_for_a_slot_is_not_redriven_and_does_not_spin(app_site):
    site = app_site
    site.sqs.set_max_receives("default", 3)
    for _ in range(2):
        site.work("--concurrency", 4)
    dispatch_many([Alone()] * 40)
    runs = site.noted("ran", 40, timeout=120)
    site.drained()
    most = max(sum(other.began <= run.began < other.ended for other in runs) for run in runs)
    print(f"{most} at once, {site.sqs.count('received') / 40:.2f} receives a job")
    assert most == 1 and {run.attempts for run in runs} == {1}
    assert not site.sqs.size("default-failed") and site.sqs.count("received") < 40 * 5


def test_after_a_hard_kill_the_retry_takes_the_lock(app_site):
    app_site.work()
    DiesHoldingLock().dispatch()
    app_site.noted("ran", 2)
    app_site.drained()
    assert app_site.failures() == []


def test_of_fifty_processes_one_queues_a_unique_job(app_site, empty):
    # moto answers one request at a time, and so cannot answer fifty within the store's time limit.
    app_site.set(SQSJOBS_STORE=empty("redis"))
    said = python.run("-c", PRODUCER).stdout.split()
    assert (sorted(said), app_site.sqs.size()) == (["duplicate"] * 49 + ["queued"], 1)


def test_two_copies_of_a_step_neither_overlap_nor_fork(app_site):
    app_site.sqs.configure(duplicate_rate=1)
    chain(Slow(key="a", seconds=0.3), Slow(key="b", seconds=0.3)).dispatch()
    app_site.work("--concurrency", 4)
    app_site.noted("ended", key="b")
    app_site.sqs.configure(duplicate_rate=0)
    app_site.drained()
    assert ran("began") == ["a", "b"]


def test_a_workflow_and_the_schedule_on_lambda(app_site):
    site = app_site
    site.set(TEST_CRON="0 3 * * *")
    site.advance(86_400 - clock.now() % 86_400 + 43_200)
    members = [Spawn(), Limited(key="a", limit=1), Limited(key="a", limit=1), Work(bad=True)]
    middle = batch(members, allow_failures=True, always=Report(key="always"))
    chain(Work(key="first"), middle, Work(key="last")).dispatch()
    function = site.function()
    site.until(lambda: function.poll() and len(ran("report") + site.notes("ran", "last")) == 2, 60)
    assert (reports(), ran()[-1]) == ({"always": [6, 5, 1]}, "last")
    for seconds, sent in (0, 0), (16 * 3600, 1), (60, 1):
        site.advance(seconds)
        assert "errorType" not in function.invoke({"sqsjobs": "tick"})
        assert site.sqs.size() == sent


def test_two_schedulers_dispatch_each_tick_once_and_one_may_die(app_site):
    site = app_site
    site.set(TEST_CRON="0 * * * *")
    site.advance(3600 - clock.now() % 3600)
    doomed, worker = site.start("schedule", "work"), site.work("--schedule")
    site.until(lambda: "Running a schedule" in doomed.output)
    for ticks in range(1, 5):
        site.noted("ran", ticks)
        if ticks == 2:
            assert site.json("schedule", "run") == []
            doomed.kill()
        site.advance(3600 * (ticks < 4))
    site.drained()
    assert len({run.id for run in site.notes("ran")}) == site.sqs.count("sent") == 4
    assert worker.stop() == 0
