"""Measurements of what only sqsjobs has, or has in its own way."""

import json
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime

import psutil

from benchmarks.bench import Bench
from tests.support import servers
from tests.support.standin import until


def kind_of_job(count, shape=(), deletes_each=1, **variables):
    """Bulk dispatch, and then a worker's drain, from its first receive to its last delete."""
    with Bench("sqsjobs", **variables) as bench:
        bench.sqs.reset()
        seconds, _ = bench.produce("bulk", count)
        until(lambda: not any(each["delayed"] for each in bench.sqs.stats()["queues"].values()))
        log = bench.enter_context((bench.folder / "log").open("w"))
        bench.start("-m", bench.module, "work", *shape, stdout=log)
        stats = bench.wait_for_deletes(deletes := (count + 1) * deletes_each, 120)
        assert stats["counts"]["deleted"] == deletes
        times = stats["times"]
        return {
            "dispatched/s": count / seconds,
            "run/s": count / (times["last_delete"] - times["first_receive"]),
            "billed requests/job": stats["counts"]["billed_requests"] / count,
        }


def connection(kind, count):
    """The same on a server of our own, at no added latency. Commits wait for the disk."""
    with ExitStack() as stack:
        url = "sqlite:///jobs.sqlite3"
        if kind != "sqlite":
            url = stack.enter_context(getattr(servers, kind)(durable=True))
        bench = stack.enter_context(Bench("sqsjobs", SQSJOBS_CONNECTION=url))
        seconds, _ = bench.produce("bulk", count)
        lines = bench.run("-m", "sqsjobs", "work", "--stop-when-empty").splitlines()
        done = [json.loads(line)["time"] for line in lines if '"outcome":"done"' in line]
        assert len(done) == count + 1
        first, last = (datetime.fromisoformat(pick(done)) for pick in (min, max))
        return {"dispatched/s": count / seconds, "run/s": count / (last - first).total_seconds()}


def failed_jobs(count):
    with Bench("sqsjobs", JOB_CLASS="Failing") as bench:
        bench.produce("bulk", 1)
        bench.run("-m", "sqsjobs", "work", "--once")
        [record] = bench.sqs.bodies("default-failed")
        bench.sqs.call("PurgeQueue", "default")
        samples = [{"Body": json.dumps(record | {"id": str(number)})} for number in range(count)]
        bench.stock(count, "default-failed", samples)
        bench.sqs.expire()
        began = time.perf_counter()
        assert len(json.loads(bench.run("-m", "sqsjobs", "failed", "list", "--json"))) == count
        listed = time.perf_counter()
        bench.run("-m", "sqsjobs", "failed", "retry", "--all", "--yes")
        assert bench.sqs.size() == count
        return {"list s": listed - began, "retry --all s": time.perf_counter() - listed}


def producer_memory(count):
    with Bench("sqsjobs") as bench:
        process = bench.start("-m", bench.module, "bulk", count, stdout=subprocess.DEVNULL)
        watched, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            bench.sqs.call("PurgeQueue", "default")  # or the stand-in would hold them all
            time.sleep(0.2)
        assert bench.sqs.count("sent") == count + 1
        return {"peak MB": peak / 1e6}
