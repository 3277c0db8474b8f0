"""A small form of `make chaos`, on each kind of queue."""

import subprocess
import sys

import pytest

from tests.chaos.mutations import MUTATIONS
from tests.support import servers
from tests.support.site import ROOT


@pytest.mark.parametrize(
    ("flags", "server"),
    [
        ("--connection=sqs", "redis"),
        ("--connection=postgres", "postgres"),
        ("--connection=redis", "redis"),
        ("--only-sigterm", "redis"),
    ],
)
def test_the_small_drill(flags, server):
    if servers.missing(server):
        pytest.skip(servers.missing(server))
    # A lock that is held for seconds often cannot be freed, and then takes a minute to expire.
    small = ["--jobs=150", "--outage=1", "--no-hanging-lock"]
    command = [sys.executable, "-m", "tests.chaos.drill", *small]
    done = subprocess.run([*command, *flags.split()], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]


def test_each_mutation_still_names_one_place_in_the_code():
    for _, file, whole, *_ in MUTATIONS:
        assert (ROOT / "sqsjobs" / file).read_text().count(whole) == 1, (file, whole)
