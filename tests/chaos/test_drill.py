"""The short form of `make chaos`, and proof that its audit sees each kind of trouble."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.chaos.audit import audit
from tests.chaos.jobs import Delayed, Doomed, Flaky, Ordered, Quick
from tests.chaos.mutations import MUTATIONS
from tests.support import servers
from tests.support.site import ROOT


@pytest.mark.parametrize("flag", ["sqs", "postgres", "redis", "--only-sigterm"])
def test_the_short_drill(flag):
    if flag in ("postgres", "redis") and (reason := servers.missing(flag)):
        pytest.skip(reason)
    flags = [flag] if flag.startswith("--") else ["--connection", flag]
    command = [sys.executable, "-m", "tests.chaos.drill", "--jobs", "1000", "--outage", "3", *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]


def test_the_audit_names_each_broken_promise():
    def run(key, at, attempts=1):
        start = SimpleNamespace(what="start", key=key, at=at, attempts=attempts)
        return [start, SimpleNamespace(what="done", key=key)]

    kinds = [Quick, Delayed, Flaky, Quick, Quick, Doomed, Ordered, *[Quick] * 49, Ordered]
    jobs = [kind(key=key) for key, kind in enumerate(kinds)]
    entries = run(1, 4.9) + run(2, 0) + run(2, 0.5, attempts=2) + run(4, 0) + run(4, 5, attempts=2)
    entries += [entry for key in range(56, 5, -1) for entry in run(key, 1)]
    assert audit(jobs, dict.fromkeys(range(57), 0), entries, failed={3, 5}) == {
        "lost": [0],
        "early": [1, 2],
        "healthy but failed": [3],
        "out of order": [6, 6],
        "repeated": [4],
        "charged": [4],
    }


def test_each_mutation_still_names_one_place_in_the_code():
    for _, file, whole, *_ in MUTATIONS:
        assert (ROOT / "sqsjobs" / file).read_text().count(whole) == 1, (file, whole)
