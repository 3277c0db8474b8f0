"""The process dies at each write in turn, and the outcome is the same."""

import itertools
from collections import Counter

import pytest

from sqsjobs import Batch, batch, chain, failed, schedule, scheduler, testing
from sqsjobs._util import clock
from tests.support import ledger
from tests.workflows.app import Report, Spawn, Work
from tests.workflows.helpers import Fuse, mend, ran, reports


@pytest.fixture(params=["before the write", "after the write"])
def at_each_write(request, monkeypatch, tmp_path):
    def run(scenario):
        for nth in itertools.count(1):
            for name in ("ledger", "mended"):
                (tmp_path / name).unlink(missing_ok=True)
            with testing.fake() as jobs:
                fuse = Fuse(jobs, monkeypatch, nth, after=request.param.startswith("after"))
                scenario(jobs, fuse.survive)
            if not fuse.blown:
                return nth

    return run


def test_a_batch(at_each_write):
    def load():
        callbacks = {name: Report(key=name) for name in ("then", "catch", "always")}
        with batch(allow_failures=True, **callbacks).open("import") as found:
            found.add([Work(key="a"), Work(key="bad", bad=True)], key=lambda job: job.key)
            found.add([Spawn(), chain(Work(key="b"), Work(key="c"))])
        return found

    def scenario(jobs, survive):
        found = survive(load)
        survive(lambda: jobs.drain(raise_failures=False))
        assert (reports()["always"], found.finished, found.pending) == ([6, 5, 1], True, 0)
        mend()
        survive(lambda: failed.retry(batch=found.id))
        survive(jobs.drain)
        assert (reports()["then"], found.done, len(Batch.recent())) == ([6, 6, 0], 6, 1)
        # Only the run that was killed may be repeated.
        assert set(reports()) == {"then", "catch", "always"} and len(ran("report")) <= 4
        assert len(jobs.dispatched(Report)) == 3

    assert at_each_write(scenario) > 40


def test_a_chain_through_a_batch(at_each_write):
    def scenario(jobs, survive):
        a, b, c, d, e = (Work(key=key) for key in "abcde")
        survive(chain(a, batch([b, c]), d, e).dispatch)
        survive(jobs.drain)
        if len({each.id for each in ledger.read("ran", "a")}) == 2:  # its producer ran twice
            assert Counter(ran()) == dict.fromkeys("abcde", 2)
        else:
            assert list(dict.fromkeys(ran())) == list("abcde") and len(ran()) <= 6

    assert at_each_write(scenario) > 20


def test_a_scheduler(at_each_write):
    def scenario(jobs, survive):
        jobs.advance(86_400 - clock.now() % 86_400 + 43_200)
        survive(scheduler.run_due)
        jobs.advance(86_400 - clock.now() % 86_400 + 1)
        survive(scheduler.run_due)
        survive(jobs.drain)
        assert len(jobs.dispatches) == 1 and 1 <= len(ran()) <= 2

    schedule(Work(), "0 0 * * *")
    assert at_each_write(scenario) > 4
