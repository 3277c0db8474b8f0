"""Measurements that sqsjobs and its peers go through alike. Each returns its figures by name."""

import json
import statistics
import subprocess
import time

from benchmarks.bench import Bench

LONGEST_DRAIN = 12  # seconds; a slower contender is rated on what it finished


def drain(library, shape, count, longest=LONGEST_DRAIN, **variables):
    with Bench(library, **variables) as bench:
        bench.produce("bulk", 99)
        bench.stock(count)
        worker = bench.worker(*shape)
        bench.sqs.reset()
        cpu = worker.cpu()
        bench.sqs.expire()
        stats = bench.wait_for_deletes(count, longest)
        cpu, done, times = worker.cpu() - cpu, stats["counts"]["deleted"], stats["times"]
        assert "Traceback" not in bench.log(), bench.log()[-2000:]
        return {
            "jobs/s": done / (times["last_delete"] - times["first_receive"]),
            "CPU ms/job": 1000 * cpu / done,
            "MB": worker.megabytes(),
            "requests/job": stats["requests"] / done,
        }


def bulk(library, count):
    with Bench(library) as bench:
        bench.sqs.reset()
        seconds, cpu = bench.produce("bulk", count)
        assert bench.sqs.size() == count + 1
        requests = bench.sqs.stats()["requests"] / count
        return {
            "jobs/s": count / seconds,
            "CPU ms/job": 1000 * cpu / count,
            "requests/job": requests,
        }


def single(library, count):
    with Bench(library) as bench:
        seconds, cpu = bench.produce("single", count)
        assert bench.sqs.size() == count + 1
        return {"ms": 1000 * seconds / count, "CPU ms": 1000 * cpu / count}


def latency(library, shape, count):
    with Bench(library) as bench:
        bench.worker(*shape)
        bench.produce("trickle", count)
        bench.wait_for_deletes(count + 1, 10)
        waits = list(map(float, (bench.folder / "latencies").read_text().split()))
        assert len(waits) == count
        return {"ms from dispatch to start": 1000 * statistics.median(waits)}


def idle(library, shape, seconds):
    with Bench(library) as bench:
        bench.worker(*shape)
        bench.sqs.reset()
        time.sleep(seconds)
        return {"requests/minute": bench.sqs.stats()["requests"] * 60 / seconds}


def on_lambda(library, handler, count):
    """The handler is called as the runtime would call it. Nothing answers at the Runtime API."""
    inside = {"AWS_LAMBDA_RUNTIME_API": "127.0.0.1:9", "SQSJOBS_APP": ""}
    body = {"v": 1, "job": "Plain", "data": {"number": 1}}
    records = [
        {
            "messageId": str(number),
            "receiptHandle": "h" * 400,
            "body": json.dumps(body | {"id": str(number)}),
            "attributes": {"ApproximateReceiveCount": "1"},
            "eventSourceARN": "arn:aws:sqs:us-east-1:123456789012:default",
        }
        for number in range(10)
    ]
    cold, warm = [], []
    with Bench(library) as bench:
        bench.environment |= inside
        for _ in range(count):
            began = time.perf_counter()
            pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            process = bench.start(
                "-m", "on_lambda", handler, json.dumps({"Records": records}), **pipes
            )
            assert (line := process.stderr.readline()) == "first\n", line + process.stderr.read()
            cold.append(time.perf_counter() - began)
            warm.append(float(process.stderr.readline()))
            process.wait()
    return {
        "cold ms": 1000 * statistics.median(cold),
        "warm ms": 1000 * statistics.median(warm),
    }
