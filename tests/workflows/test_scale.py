"""Large batches, and what each feature costs. FULL_DRILLS=1 makes the batch 100,000."""

import gc
import os
import random
import subprocess
import sys
import time
import weakref
from contextlib import suppress

from benchmarks import store_requests
from sqsjobs import Job, batch, configure, connections, failed, stores, testing
from sqsjobs.testing.fakes import deliver
from tests.support.site import ROOT
from tests.workflows.app import Report, Spawn, Work
from tests.workflows.helpers import Killed, at_once, ran, reports

SIZE = 100_000 if os.environ.get("FULL_DRILLS") else 4000


class Row(Job):
    line: int

    def handle(self):
        if self.line % 50 == 7 and not os.path.exists("mended"):
            raise ValueError("A bad row.")


def work_unreliably(connection, chance):
    """One delivery in twenty is repeated, as after a worker's death or by SQS itself."""
    while messages := connection.receive("default", limit=10, wait=0, lease=3600):
        for message in messages:
            for _ in range(1 + (chance.random() < 0.05)):
                deliver(message, connection)
            connection.delete("default", [message.handle])


def import_rows(size):
    """Returns the processor's seconds for each row."""
    began, chance = time.process_time(), random.Random(size)

    def load(dies_at):
        def rows():
            for line in range(size):
                if line == dies_at:
                    raise Killed
                yield Row(line=line)

        with batch(allow_failures=True, always=Report(key=str(size))).open(size) as found:
            found.add(rows(), key=lambda job: job.line)
        return found

    with suppress(Killed):
        load(dies_at=size * 5 // 8)
    work_unreliably(connections.get(), chance)
    found = load(dies_at=None)
    work_unreliably(connections.get(), chance)
    assert reports()[str(size)] == [size, size * 49 // 50, size // 50]
    with open("mended", "w"):
        # A member that was delivered twice has failed twice, and each failure is retried.
        assert len({job.id for job in failed.retry(batch=found.id)}) == size // 50
        work_unreliably(connections.get(), chance)
    os.remove("mended")
    assert (found.total, found.done, ran("report").count(str(size))) == (size, size, 1)
    return (time.process_time() - began) / size


def test_a_large_batch_is_exact_in_linear_time(caplog):
    caplog.set_level("CRITICAL", "sqsjobs")
    with testing.fake():
        small, large = import_rows(SIZE // 4), import_rows(SIZE)
    print(f"{small * 1e6:.0f} and {large * 1e6:.0f} microseconds a row")
    assert large < 2 * small


def test_no_record_is_hot_and_the_shards_are_seldom_all_read(jobs, requests):
    batch(Row(line=0) for _ in range(5000)).dispatch()
    jobs.drain()
    writes = {key: count for key, count in requests.items() if isinstance(key, tuple)}
    assert max(writes.values()) < 50
    assert len({partition for partition, _ in writes}) > 16
    assert requests["scan"] < 16 * 25


def test_a_batch_whose_instant_members_each_add_the_next_takes_linear_reads(jobs, monkeypatch):
    size = 150
    store, connection = stores.stand_in, jobs.connection
    get, scan, send = store.get, store.scan, connection.send
    reads = []  # One item for each request, and for each record that a scan returns.
    chance = random.Random(size)

    def counted_get(key):
        reads.append(key)
        return get(key)

    def counted_scan(partition):
        records = list(scan(partition))
        reads.extend([partition, *records])
        return records

    def slow_send(*arguments):
        """The new member may start, and even end, before the one that added it goes on."""
        refusals = send(*arguments)
        time.sleep(chance.uniform(0, 0.004))
        return refusals

    def work():
        give_up_at = time.monotonic() + 60
        while not ran("report") and time.monotonic() < give_up_at:
            for message in connection.receive("default", limit=1, wait=0, lease=3600):
                deliver(message, connection)
            time.sleep(0.001)

    found = batch([Spawn(width=1, depth=size - 1)], then=Report(key="then")).dispatch()
    monkeypatch.setattr(store, "get", counted_get)
    monkeypatch.setattr(store, "scan", counted_scan)
    monkeypatch.setattr(connection, "send", slow_send)
    at_once(4, work)
    print(f"{size} members, {len(reads)} reads")
    assert len(reads) < 20 * size
    assert (found.done, found.finished) == (size, True)


def test_a_loader_holds_only_a_window_of_jobs():
    configure(connection="null")
    held = weakref.WeakValueDictionary()

    class Tracked(Work):
        def model_post_init(self, context):
            held[id(self)] = self

    def rows():
        for line in range(4000):
            if line % 1000 == 999:
                gc.collect()
                assert 0 < len(held) < 2100
            yield Tracked()

    assert batch(rows()).dispatch().total == 4000


def test_store_requests_for_each_job(monkeypatch):
    monkeypatch.setattr(store_requests, "JOBS", 500)
    found = store_requests.measure()
    assert found.pop("plain") == 0
    assert all(1 <= requests <= 6 for requests in found.values()), found


def test_a_plain_job_loads_none_of_these_features():
    code = """if True:
        import sys
        from sqsjobs import Job, testing
        class Plain(Job):
            def handle(self): print("ran")
        with testing.fake() as jobs:
            Plain().dispatch()
            jobs.drain()
        print(*sys.modules)
    """
    said = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    features = "sqsjobs.workflows", "sqsjobs.middleware", "sqsjobs.scheduler", "cronsim"
    assert said[0] == "ran" and not set(features) & set(said)
