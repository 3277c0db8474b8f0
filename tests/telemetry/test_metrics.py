"""The worker's own counts: `/metrics`, the list of workers, and the history."""

import json
import random
import signal
import sqlite3
import time
from contextlib import suppress
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sqsjobs import dispatch_many, settings, stores
from sqsjobs._util import clock
from sqsjobs.telemetry import emf, heartbeats, history, metrics, prometheus
from sqsjobs.telemetry.metrics import Histogram, RunCounts
from sqsjobs.worker.poller import LATENCY_MARGIN_S
from tests.support.app import Eager, Scripted
from tests.support.site import ROOT, free_port

SCRIPTED = "tests.support.app.Scripted"
NO_RUNS = dict.fromkeys(metrics.OUTCOMES, 0)


def samples(text, name, **labels):
    return [
        sample
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"sqsjobs_{name}" and labels.items() <= sample.labels.items()
    ]


def total(text, name, **labels):
    return sum(sample.value for sample in samples(text, name, **labels))


def recorded():
    return history.since(history.this_minute() - 10).jobs


def test_metrics_add_up_over_the_job_processes(site):
    port = free_port()

    def scrape():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics", timeout=10) as reply:
            assert reply.headers.get_content_type() == "text/plain"
            return reply.read().decode()
        return ""

    dispatch_many([Scripted(runs=["sleep 0.06"])] * 10 + [Scripted(runs=["raise"])])
    Eager(key="eager", runs=["release 0", "raise", "ok"]).dispatch()
    Scripted(runs=["gate never"]).dispatch()
    site.work("--processes", 2, "--concurrency", 2, "--health-port", port)

    def only_the_slow_job_is_left():
        text = scrape()
        return total(text, "runs_total") == 14 and total(text, "running") == 1

    site.until(only_the_slow_job_is_left)
    text = scrape()
    outcomes = [
        total(text, "runs_total", outcome=name, queue="default") for name in metrics.OUTCOMES
    ]
    assert outcomes == [11, 1, 1, 1, 0, 0] and total(text, "slots") == 4
    assert total(text, "run_seconds_bucket", job_name=SCRIPTED, le="0.05") <= 1
    assert total(text, "run_seconds_bucket", job_name=SCRIPTED, le="+Inf") == 11
    assert total(text, "run_seconds_sum") >= 0.6 and total(text, "wait_seconds_count") == 14


def test_any_job_name_is_a_valid_label_and_their_number_is_bounded():
    counts, odd = RunCounts(), 'a"\\\n} 1'
    for name in (odd, *map(str, range(2000))):
        counts.count("default", (name, "failed", 0, 0))
    text = prometheus.render(counts, running=0, slots=1)
    assert total(text, "runs_total", job_name=odd) == 1 and total(text, "runs_total") == 2001
    assert len(counts) == metrics.MAX_SERIES + 1


@pytest.mark.parametrize("seed", range(20))
def test_a_quantile_is_in_the_right_bucket_however_the_times_were_split(seed):
    chance = random.Random(seed)
    seconds = sorted(chance.lognormvariate(seed - 9, 1) for _ in range(200))
    parts = [Histogram() for _ in range(3)]
    for each in seconds:
        chance.choice(parts).add(each)
    merged = Histogram()
    for part in parts:
        merged.add_stored(json.loads(json.dumps(part.to_stored())))
    low = max(bound for bound in (0, *metrics.BUCKET_BOUNDS) if bound < seconds[189])
    high = min(bound for bound in (*metrics.BUCKET_BOUNDS, merged.longest) if bound >= seconds[189])
    assert low <= merged.quantile(0.95) <= min(high, merged.longest)
    assert merged.mean == pytest.approx(sum(seconds) / 200, abs=1e-6)


def test_workers_list_themselves_and_share_one_history(stored_site):
    site = stored_site
    first, second = site.work(), site.work("--concurrency", 3)
    site.until(lambda: len(heartbeats.workers()) == 2)
    assert {(each.pid, each.slots) for each in heartbeats.workers()} == {
        (first.process.pid, 1),
        (second.process.pid, 3),
    }
    dispatch_many([Scripted()] * 200 + [Scripted(runs=["raise"])])
    site.drained()
    for worker in (first, second):
        worker.signal()
    assert (first.wait(), second.wait(), heartbeats.workers()) == (0, 0, [])
    outcomes = recorded()["default", SCRIPTED].outcomes
    assert outcomes == NO_RUNS | {"done": 200, "failed": 1}


def test_a_killed_worker_leaves_the_list_within_a_minute(stored_site):
    worker = stored_site.work()
    stored_site.until(heartbeats.workers)
    worker.kill()
    clock.offset += 61
    assert heartbeats.workers() == []


def test_store_writes_do_not_grow_with_the_jobs(site):
    site.set(SQSJOBS_STORE=f"sqlite:///{site.folder}/store.db")
    site.provision("default")
    with sqlite3.connect(site.folder / "store.db", isolation_level=None) as database:
        [(table,)] = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        database.execute("CREATE TABLE writes (kind)")
        for kind in ("INSERT", "UPDATE", "DELETE"):
            count = f"BEGIN INSERT INTO writes VALUES ('{kind}'); END"
            database.execute(f"CREATE TRIGGER on_{kind} AFTER {kind} ON {table} {count}")
        dispatch_many([Scripted()] * 1000)
        assert site.work("--max-jobs", 1000).wait() == 0
        [(writes,)] = database.execute("SELECT count(*) FROM writes")
    assert 0 < writes <= 12 and recorded()["default", SCRIPTED].runs == 1000


def test_a_store_that_is_down_stops_neither_the_jobs_nor_the_exit(site):
    site.set(SQSJOBS_STORE="down", AWS_ENDPOINT_URL_DYNAMODB=f"http://127.0.0.1:{free_port()}")
    Scripted().dispatch()
    worker = site.work()
    site.noted("done")
    worker.signal(signal.SIGTERM)
    assert worker.wait(20) == 0 and "Traceback" not in worker.output


@pytest.mark.usefixtures("smooth_sqs")
def test_depth_is_measured_once_a_minute_and_a_missing_queue_costs_no_runs(stored_site):
    clock.offset = 60 - clock.now() % 60
    runs = RunCounts()
    runs.count("gone", ("Job", "done", 1, 0))
    for _ in range(2):
        Scripted().dispatch()
        history.record(["default", "gone"], runs)
    clock.offset += 60
    history.record(["default"])
    minutes = history.since(history.this_minute() - 1).minutes
    assert [minute.waiting for minute in minutes] == [{"default": 1}, {"default": 2}]
    assert recorded()["gone", "Job"].runs == 2


def test_an_hour_that_is_over_is_read_once_and_counted_once(monkeypatch):
    settings.configure(store="memory", prefix="hours-")
    clock.offset, runs = 3600 - clock.now() % 3600, RunCounts()
    first = history.this_minute() + 30
    runs.count("default", ("Job", "done", 1, 0))
    for _ in range(4 * 60 + 10):
        history.record([], runs)
        clock.offset += 60
    store, scanned = stores.get(""), []
    scan = store.scan
    monkeypatch.setattr(store, "scan", lambda name: scanned.append(name) or scan(name))
    for _ in range(2):
        jobs, minutes = history.since(first)
        assert jobs["default", "Job"].runs == len(minutes) == 3 * 60 + 40
    assert len(scanned) == 5 + 2  # The first and last hours are partial, so they are read again.


def load_sample(name):
    sample = json.loads((ROOT / "tests/formats/telemetry" / name).read_text())
    settings.configure(store="memory")
    clock.offset += sample["written_at"] - clock.now()
    for record in sample["records"]:
        stores.get("").put(tuple(record["key"]), record["value"], 60)
    return sample["records"]


def test_new_outcomes_are_stored_after_the_four_that_the_first_release_reads():
    old_minute = load_sample("v1.json")[1]
    runs = RunCounts()
    for outcome in ("skipped", "skipped", "cancelled"):
        runs.count("default", ("shop.Refund", outcome, 0, 1))
    history.record([], runs)
    written = stores.get("").read(tuple(old_minute["key"]))

    [new_minute] = load_sample("v2.json")
    assert written == new_minute["value"]
    [minute] = history.since(history.this_minute()).minutes
    assert minute.runs == NO_RUNS | {"done": 3, "retry": 1, "skipped": 2, "cancelled": 1}


def test_every_outcome_is_exported():
    counts = RunCounts()
    for outcome in metrics.OUTCOMES:
        counts.count("default", ("Job", outcome, 0, 0))
    text = prometheus.render(counts, running=0, slots=1)
    assert total(text, "runs_total", outcome="skipped") == 1
    assert total(text, "runs_total", outcome="cancelled") == 1
    assert tuple(emf.METRIC_NAMES) == metrics.OUTCOMES


def test_records_of_the_first_release_open():
    load_sample("v1.json")
    [worker], (jobs, [minute]) = heartbeats.workers(), history.since(history.this_minute())
    assert (worker.queues, worker.slots, worker.status) == (["default"], 4, "ready")
    assert minute.waiting == {"default": 7}
    series = jobs["default", "shop.ChargeCard"]
    assert series.outcomes == minute.runs == NO_RUNS | {"done": 3, "retry": 1}
    assert (series.ran.mean, series.ran.longest, series.waited.mean) == (0.5, 1.4, 2)
    assert 1 < series.ran.quantile(0.95) <= 1.4


def test_an_idle_worker_asks_sqs_nothing_for_the_history(stored_site):
    site = stored_site
    (site.folder / "quick_beats.py").write_text(
        "import tests.support.app\nfrom sqsjobs.telemetry import heartbeats\nheartbeats.BEAT = 1\n"
    )
    site.work("--app", "quick_beats", brief=False)
    site.until(lambda: site.sqs.calls("ReceiveMessage"))
    # A poll must be open for this long to show that its queue is empty.
    time.sleep(LATENCY_MARGIN_S)
    site.until(lambda: history.since(history.this_minute() - 1).minutes)
    site.sqs.reset()
    site.advance(120)  # This reaches a minute whose depth has not been recorded.
    site.until(lambda: history.since(history.this_minute() - 1).minutes, 60)
    assert site.sqs.calls("GetQueueAttributes") == 0
