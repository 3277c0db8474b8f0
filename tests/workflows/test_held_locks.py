"""`WithoutOverlapping` keeps its lock until the work has really stopped, in real processes."""

import os

import pytest

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.core import ids
from sqsjobs.middleware.overlapping import OverlapLock
from sqsjobs.stores import keys
from tests.runtimes.conftest import start  # noqa: F401
from tests.support.app import Scripted
from tests.support.site import is_alive
from tests.workflows.app import AsyncHoldsLock, HoldsLock

LEAVES_WORK = pytest.mark.parametrize(
    "job",
    [HoldsLock(runs=["spawn;gate never"]), AsyncHoldsLock(runs=["thread block"])],
    ids=["subprocess", "thread"],
)


@pytest.fixture(autouse=True)
def with_store(site):
    site.set(SQSJOBS_APP="tests.workflows.app", SQSJOBS_STORE=f"sqlite:///{site.folder}/store.db")
    site.provision("default")


def held_until():
    lock = OverlapLock.read(stores.get("A test"), keys.overlap_lock(ids.derive(None, "")))
    return lock.holds[0].until if lock and lock.holds else None


def work_has_stopped(site):
    [run] = site.notes("start", "job")
    return not any(map(is_alive, [run.pid, *(note.child for note in site.notes("child"))]))


@LEAVES_WORK
def test_a_timed_out_jobs_lock_is_freed_once_its_process_is_dead(site, start, job):  # noqa: F811
    job.dispatch()
    start()
    site.noted("start")
    site.until(lambda: held_until() is None)
    assert work_has_stopped(site)
    HoldsLock(key="next").dispatch()
    site.noted("done", key="next")


@LEAVES_WORK
def test_a_lock_is_kept_and_renewed_while_the_process_lives_on_for_a_neighbour(site, job):
    Scripted(key="neighbour", runs=["gate open"]).dispatch()
    site.work("--concurrency", 2, "--grace", 300)
    site.noted("start", key="neighbour")
    job.dispatch()
    site.noted("cleanup")
    first_until = held_until()
    assert first_until > clock.now() + 300

    # This moves the clock that locks go by. Unlike `site.advance`, it ends no lease on SQS.
    (site.folder / "clock.new").write_text(str(first_until - clock.now() - 10))
    os.replace(site.folder / "clock.new", site.folder / "clock")
    site.until(lambda: held_until() > first_until)
    assert not work_has_stopped(site)

    (site.folder / "open").touch()
    site.until(lambda: held_until() is None)
    assert work_has_stopped(site)
