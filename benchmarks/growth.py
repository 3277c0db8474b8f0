"""Each feature through each way in. Run at two sizes, it shows what grows faster than its work."""

import base64
import json
import re
import subprocess
import time
from contextlib import contextmanager

import httpx

from benchmarks.bench import Bench, Tree
from tests.support import servers
from tests.support.standin import until

IN_SQL = "Ref, after commit"
FEATURES = [
    *("plain", "encrypted", "checkpoint", "chains of 5", "batch", "batch with keys"),
    *("unique_for", "debounce", "RateLimited", "WithoutOverlapping", "ThrottlesExceptions", IN_SQL),
]
RUNTIMES = {"worker": ("sqsjobs", "work"), "Lambda": ("features", "poll")}
LONGEST = 600


@contextmanager
def installation(app="features", **variables):
    """With no added latency and the store on Redis, so that the time is sqsjobs' own."""
    key = base64.b64encode(bytes(32)).decode()
    with (
        servers.redis() as store,
        Bench("sqsjobs", SQSJOBS_APP=app, SQSJOBS_STORE=store, SQSJOBS_KEYS=key, **variables) as on,
    ):
        on.sqs.configure(latency_ms=0)
        yield on


def feature(name, count):
    figures, app = {}, "features_in_sql" if name == IN_SQL else "features"
    for runtime, command in RUNTIMES.items():
        with installation(app) as bench:
            figures["dispatch s"] = float(bench.run("-m", app, "dispatch", name, count))
            figures[f"{runtime} s"], figures[f"{runtime} MB"] = _drain(bench, *command)
            assert not bench.sqs.size("default-failed"), bench.log()[-2000:]
    return figures


def commands(count):
    """With a batch of `count` failed jobs, and a hundredth as many queues and scheduled jobs."""
    queues = "--queue=" + ",".join(["default", *(f"q{n}" for n in range(count // 100))])
    figures = {}

    def timed(name, call, *arguments, **options):
        began, result = time.perf_counter(), call(*arguments, **options)
        figures[name] = time.perf_counter() - began
        return result

    def cli(name, *arguments):
        return timed(name, bench.run, "-m", "sqsjobs", *name.split(), *arguments)

    with installation(SCHEDULED=count // 100) as bench:
        bench.run("-m", "features", "dispatch", "failing batch", count)
        _drain(bench, "sqsjobs", "work")
        cli("provision", queues)
        cli("status", queues)
        cli("doctor", queues)
        [batch] = json.loads(cli("batch list", "--json"))
        assert json.loads(cli("batch show", batch["id"], "--json"))["failed"] == count
        cli("failed list")
        cli("failed export", "failed.jsonl")
        cli("failed sweep")

        piped = {"stdout": subprocess.PIPE, "text": True}
        dashboard = bench.start("-m", "sqsjobs", "dashboard", "--port=0", queues, **piped)
        address = re.search(r"http\S+", dashboard.stdout.readline())[0]
        headers = {"Sec-Fetch-Site": "same-origin"}
        with httpx.Client(base_url=address, headers=headers, timeout=LONGEST) as browser:
            assert timed("page scan", browser.post, "/failed/scan").is_redirect
            for page in "/", "/failed", "/batches", "/schedule":
                timed(f"page {page}", browser.get, page).raise_for_status()

        cli("batch retry", batch["id"])
        assert bench.sqs.size() == count
        _drain(bench, "sqsjobs", "work")
        cli("failed forget", "--all", "--yes")
        cli("schedule list")
        cli("schedule run")
    with installation("features_in_sql", LEAVE_ROWS_IN_OUTBOX=True) as bench:
        bench.run("-m", "features_in_sql", "dispatch", IN_SQL, count)
        assert json.loads(cli("relay", "--once", "--json"))["relayed"] == count
    return figures


def _drain(bench, *command):
    """Seconds from the first receive to the last delete, and the megabytes held at the end."""
    until(lambda: not bench.sqs.depth()["delayed"])
    bench.sqs.reset()
    with (bench.folder / "log").open("w") as log:
        runtime = Tree(bench.start("-m", *command, stdout=log, stderr=log))
    until(lambda: time.sleep(0.25) or not bench.sqs.size(), LONGEST, bench.log)
    times, megabytes = bench.sqs.stats()["times"], runtime.megabytes()
    runtime.kill()
    time.sleep(1.5)  # for the stand-in to end the dead polls
    return times["last_delete"] - times["first_receive"], megabytes
