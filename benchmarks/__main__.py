"""Run sqsjobs and its peers in turn, round after round, and report the medians."""

import argparse
import os
import platform
import sys
from functools import partial
from pathlib import Path

from benchmarks import alone, environments, growth, report, store_requests, versus
from sqsjobs.testing.aws import moto_server
from tests.support import servers
from tests.support.standin import LOOPBACK_ONLY

# Processes and concurrency. sqsjobs runs on its defaults, and each peer at the best we found.
NO_OP = [
    ("sqsjobs", ()),
    ("sqs-workers", (12, 1)),
    ("sqs-workers", (24, 1)),
    ("sqs-workers", (48, 1)),
    ("taskiq", (2, 100)),
    ("celery", (4, 25)),
    ("dramatiq", (4, 10)),
]
HUNDRED_AT_ONCE = [
    ("sqs-workers", (100, 1)),
    ("taskiq", (4, 25)),
    ("celery", (4, 25)),
    ("dramatiq", (10, 10)),
]
ONE_PROCESS = {
    "sqsjobs": (),
    "sqs-workers": (1, 1),
    "taskiq": (1, 100),
    "celery": (1, 25),
    "dramatiq": (1, 10),
}
ONCE = ("idle", "memory", "failed", "store", "features", "commands")  # long, or not up to chance


def sections(scale):
    """Each table's rows, as measurements to make."""

    def some(count):
        return max(int(count * scale), 10)

    def label(library, shape):
        return f"{library} ({shape[0]} x {shape[1]})" if shape else library

    sleeping = partial(versus.drain, count=some(10_000), JOB_SLEEP=0.05)
    kind = partial(alone.kind_of_job, some(5000))
    retried = partial(alone.kind_of_job, deletes_each=2, JOB_CLASS="Retried")
    fifo = {"JOB_CLASS": "Grouped", "SQSJOBS_QUEUE": "ordered.fifo"}
    return {
        "drain": {label(*each): partial(versus.drain, *each, some(20_000)) for each in NO_OP},
        "50ms": {
            "sqsjobs, def (2 x 50)": partial(sleeping, "sqsjobs", (2, 50)),
            "sqsjobs, async def (2 x 50)": partial(
                sleeping, "sqsjobs", (2, 50), JOB_CLASS="Awaited"
            ),
        }
        | {label(*each): partial(sleeping, *each) for each in HUNDRED_AT_ONCE},
        "bulk": {
            name: partial(versus.bulk, name, some(20_000 if name == "sqsjobs" else 3000))
            for name in ONE_PROCESS
        },
        "single": {name: partial(versus.single, name, some(200)) for name in ONE_PROCESS},
        "latency": {
            each[0]: partial(versus.latency, *each, some(25)) for each in ONE_PROCESS.items()
        },
        "idle": {each[0]: partial(versus.idle, *each, some(40)) for each in ONE_PROCESS.items()},
        "lambda": {
            "sqsjobs": partial(versus.on_lambda, "sqsjobs", "sqsjobs", 7),
            "powertools": partial(versus.on_lambda, "powertools", "powertools", 7),
            "pydantic alone": partial(versus.on_lambda, "powertools", "pydantic_alone", 7),
        },
        "kinds": {
            "plain": kind,
            "retried once": partial(retried, some(1000)),
            "retried once (2 x 20)": partial(retried, some(5000), (2, 20)),
            "delayed": partial(kind, JOB_CLASS="Delayed"),
            "FIFO, 1 group": partial(alone.kind_of_job, some(300), JOB_GROUPS=1, **fifo),
            "FIFO, 1,000 groups": partial(kind, JOB_GROUPS=1000, **fifo),
            "100 KB": partial(alone.kind_of_job, some(1000), JOB_BYTES=100_000),
        },
        "connections": {
            name: partial(alone.connection, name, some(10_000))
            for name in ("sqlite", "postgres", "redis")
            if name == "sqlite" or not servers.missing(name)
        },
        "failed": {f"{some(n):,} jobs": partial(alone.failed_jobs, some(n)) for n in (1e4, 1e5)},
        "memory": {
            f"worker, {some(n):,} jobs": partial(versus.drain, "sqsjobs", (), some(n), 120)
            for n in (2e4, 2e5)
        }
        | {
            f"producer, {some(n):,} jobs": partial(alone.producer_memory, some(n))
            for n in (2e4, 1e6)
        },
        "store": {"store requests/job": store_requests.measure},
        "features": {
            f"{name}, {some(n):,}": partial(growth.feature, name, some(n))
            for name in growth.FEATURES
            for n in (1e3, 1e4)
        }
        | {
            f"one chain, {some(n):,}": partial(growth.feature, "one chain", some(n))
            for n in (100, 1000)
        },
        "commands": {f"s at {some(n):,}": partial(growth.commands, some(n)) for n in (1e3, 1e4)},
    }


def main():
    parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(sections(1))}; else all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of every count")
    parser.add_argument("--rows", default="", help="only the rows with this in their name")
    parser.add_argument("--chart", type=Path, help="where to write the drain's chart")
    options = parser.parse_args()
    tables = sections(options.scale)
    for name in set(options.tables) - set(tables):
        parser.error(f"there is no table {name}")
    os.environ.update(LOOPBACK_ONLY)
    versions = (f"{name} {environments.version(name)}" for name in environments.PACKAGES)
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs. {', '.join(versions)}.\n")
    with moto_server() as os.environ["AWS_ENDPOINT_URL_DYNAMODB"]:  # sqsjobs' default store
        for name in options.tables or tables:
            rows = {row: how for row, how in tables[name].items() if options.rows in row}
            found = measure(rows, 1 if name in ONCE else options.rounds)
            print(report.table(name, found), flush=True)
            if name == "drain" and options.chart:
                ranked = sorted(found.items(), key=lambda each: each[1]["jobs/s"])
                best = {row.split()[0]: figures["jobs/s"] for row, figures in ranked}
                options.chart.write_text(report.chart("No-op jobs a second", best))


def measure(rows, rounds):
    results = {row: [] for row in rows}
    for _ in range(rounds):  # in turn, as a machine's speed drifts
        for row, how in rows.items():
            results[row].append(figures := how())
            print(f"  {row}:", *map(report.number, figures.values()), file=sys.stderr, flush=True)
    return {row: report.medians(each) for row, each in results.items()}


main()
