"""The middleware that limits, holds back or skips a job's runs."""

from contextlib import contextmanager

import pytest

from sqsjobs import Job, configure, dispatch_many, stores
from sqsjobs.core import ids
from sqsjobs.errors import DefinitionError, StoreMissing, StoreUnavailable
from sqsjobs.middleware import RateLimited, Skip, ThrottlesExceptions, WaitWhile, WithoutOverlapping
from sqsjobs.middleware.overlapping import OverlapLock
from sqsjobs.stores import keys
from sqsjobs.testing.fakes import deliver
from tests.support import ledger
from tests.support.standin import until
from tests.workflows.app import Limited, Work
from tests.workflows.helpers import Fuse, Killed, at_once, mend, most_within, ran


def pass_time(jobs, seconds, by=1):
    for _ in range(int(seconds / by)):
        jobs.drain(raise_failures=False)
        jobs.advance(by)
    jobs.drain(raise_failures=False)


def test_the_first_is_outermost(jobs):
    @contextmanager
    def around(name):
        ledger.note("ran", f"<{name}")
        yield
        ledger.note("ran", f"{name}>")

    class Wrapped(Work):
        def middleware(self):
            return [around("a"), Skip(False), around("b")]

    Wrapped().dispatch_sync()
    assert ran() == ["<a", "<b", "work", "b>", "a>"]


def test_a_limit_is_by_key_and_spends_no_tries(jobs_on_each_store):
    jobs = jobs_on_each_store
    dispatch_many([Limited(key="a", limit=2, per=60)] * 5 + [Limited(key="b", limit=2, per=60)])
    for seconds, runs in (0, 3), (50, 3), (11, 5), (70, 6):
        jobs.advance(seconds)
        jobs.drain()
        assert len(ran()) == runs
    assert {each.attempts for each in ledger.read("ran")} == {1}


@pytest.mark.parametrize(("limit", "per", "count"), [(5, 1, 100), (1, 60, 10), (200, 3600, 1000)])
def test_waiting_neither_spins_nor_dawdles(jobs, requests, limit, per, count):
    dispatch_many([Limited(key="a", limit=limit, per=per)] * count)
    pass_time(jobs, count / limit * per * 1.15, by=per / 100)
    assert len(ran()) == count
    assert most_within(per - 0.05, [each.at for each in ledger.read("ran")]) == limit
    assert requests["commit"] < 2.2 * count


def test_those_next_in_line_start_as_soon_as_the_window_allows(jobs):
    dispatch_many([Limited(key="a", limit=50, per=60)] * 90)
    pass_time(jobs, 60, by=60)
    assert len(ran()) == 90


def test_turns_that_all_come_due_in_an_outage_do_not_break_the_limit(jobs):
    dispatch_many([Limited(key="a", limit=5, per=60)] * 50)
    jobs.drain()
    jobs.advance(86_400)
    jobs.drain()
    assert len(ran()) == 10


def test_a_burst_is_booked_by_the_block_and_a_trickle_after_it_wastes_no_turns(jobs, requests):
    job = Limited(key="a", limit=10, per=60)
    dispatch_many([job] * 1000)
    jobs.drain()
    assert requests["commit"] < 100
    for _ in range(100):
        job.dispatch()
        pass_time(jobs, 10, by=2)
    pass_time(jobs, 6600, by=2)
    assert len(ran()) == 1100


@pytest.mark.parametrize("seconds_later", [0, 30])
def test_cancelled_jobs_do_not_keep_the_next_one_waiting(jobs, seconds_later):
    job = Limited(key="a", limit=10, per=60)
    dispatch_many([job] * 2000)
    jobs.drain()
    jobs.connection.clear("default")
    jobs.advance(seconds_later)
    job.dispatch()
    pass_time(jobs, 125 - seconds_later, by=5)
    assert len(ran()) == 11


def test_of_many_threads_only_the_limit_start(jobs_on_each_store):
    connection = jobs_on_each_store.connection
    dispatch_many([Limited(key="a", limit=7, per=600)] * 20)
    messages = connection.receive("default", limit=20, wait=0, lease=600)
    at_once(20, lambda: deliver(messages.pop(), connection))
    assert len(ran()) == 7


class Locked(Work):
    """While it holds the lock, it runs what else is on the queue."""

    slots: int = 1
    shared: bool = False

    def middleware(self):
        return [WithoutOverlapping(self.padding, slots=self.slots, shared=self.shared)]

    def handle(self):
        ledger.note("ran", f"<{self.key}")
        Locked.meanwhile()
        ledger.note("ran", f"{self.key}>")
        assert not self.bad

    @staticmethod
    def meanwhile():
        pass


class OtherLocked(Locked):
    pass


@pytest.fixture
def overlap(monkeypatch):
    def run(jobs, *dispatched):
        monkeypatch.setattr(Locked, "meanwhile", lambda: jobs.drain(raise_failures=False))
        dispatch_many(dispatched)
        pass_time(jobs, 12, by=6)
        return " ".join(ran())

    return run


def test_a_lock_has_slots(jobs_on_each_store, overlap):
    order = overlap(jobs_on_each_store, *(Locked(key=key, slots=2) for key in "abc"))
    assert order in ("<a <b b> a> <c c>", "<a <b b> <c c> a>")


@pytest.mark.parametrize(
    ("first", "second", "order"),
    [
        (Locked(key="a", bad=True), Locked(key="b"), "<a a> <b b>"),
        (Locked(key="a"), Locked(key="b", padding="other key"), "<a <b b> a>"),
        (Locked(key="a"), OtherLocked(key="b"), "<a <b b> a>"),
        (Locked(key="a", shared=True), OtherLocked(key="b", shared=True), "<a a> <b b>"),
    ],
)
def test_who_shares_a_lock(jobs, overlap, first, second, order):
    assert overlap(jobs, first, second) == order


def test_a_second_copy_of_a_job_waits_for_the_first(jobs, overlap):
    Locked(key="a").dispatch()
    jobs.duplicate()
    assert overlap(jobs) == "<a a> <a a>"


def test_a_dead_holders_lock_expires_with_its_timeout(jobs, monkeypatch):
    Locked(key="a").dispatch()
    fuse = Fuse(jobs, monkeypatch, nth=1, after=True)
    with pytest.raises(Killed):
        jobs.drain()
    fuse.dead = False
    Locked(key="b").dispatch()
    pass_time(jobs, 80)
    assert ran() == []
    pass_time(jobs, 16)
    assert ran() == ["<b", "b>"]


class Throttled(Work):
    def middleware(self):
        return [ThrottlesExceptions(2, 600, on=ValueError)]


def test_errors_open_the_throttle_and_are_not_swallowed(jobs_on_each_store):
    jobs = jobs_on_each_store
    bad = Throttled(key="bad", bad=True)
    dispatch_many([bad, Throttled(), bad, bad, bad, Throttled()])
    pass_time(jobs, 580, by=290)
    assert (ran(), len(jobs.failures)) == (["bad", "work", "bad", "bad"], 3)
    mend()
    jobs.advance(20)
    jobs.drain()
    assert (len(ran()), len(jobs.failures)) == (6, 3)


@pytest.mark.parametrize(("how", "runs"), [("retry", 1), ("release", 3), ("other error", 3)])
def test_what_a_throttle_counts(jobs, how, runs):
    class Calls(Job):
        def middleware(self):
            return [ThrottlesExceptions(1, 600, key="endpoint", on=OSError)]

        def handle(self):
            ledger.note("ran")
            if how == "other error":
                raise KeyError
            self.retry(error=OSError()) if how == "retry" else self.release(900)

    dispatch_many([Calls()] * 3)
    jobs.drain(raise_failures=False)
    assert len(ran()) == runs


def test_a_throttle_does_not_count_the_stores_errors(jobs):
    class NeedsStore(Job):
        def middleware(self):
            return [ThrottlesExceptions(1, 600)]

        def handle(self):
            ledger.note("ran")
            raise StoreUnavailable("The store is down.")

    dispatch_many([NeedsStore()] * 3)
    jobs.drain()
    assert len(ran()) == 3


@pytest.mark.parametrize("job", [Limited(key="a"), Locked(), Throttled()])
def test_an_outage_of_the_store_spends_no_try_and_no_store_is_an_error(jobs, monkeypatch, job):
    def down(*_):
        raise StoreUnavailable("The store is down.")

    job.dispatch()
    with monkeypatch.context() as patch:
        patch.setattr(stores.stand_in, "get", down)
        pass_time(jobs, 60)
    assert ran() == []
    pass_time(jobs, 10)
    assert ran() and not jobs.failures
    stores.stand_in = None
    configure(store="none")
    with pytest.raises(StoreMissing, match=r"needs the store.*sqsjobs provision"):
        job.dispatch_sync()


def test_a_sync_run_waits_in_place(jobs):
    for _ in range(2):
        Limited(key="a", limit=1, per=0.2).dispatch_sync()
    first, second = ledger.read("ran")
    assert second.at - first.at > 0.1


async def is_paused():
    return True


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (lambda: RateLimited("a", limit=0), "limit is 0; give it a whole number"),
        (lambda: RateLimited("a", limit=1, per="1m"), "give it seconds or a timedelta"),
        (lambda: RateLimited("a", limit=1, per=0), "per is 0"),
        (lambda: RateLimited(None, limit=1), "Make it text, an int or a UUID"),
        (lambda: WithoutOverlapping("a", slots=501), "from 1 to 500"),
        (lambda: Skip(is_paused), "Skip cannot await"),
        (lambda: WaitWhile(is_paused), "WaitWhile cannot await"),
    ],
)
def test_a_bad_argument_says_how_to_mend_it(write, advice):
    with pytest.raises(DefinitionError, match=advice):
        write()


def test_a_stall_leaves_no_long_wait_behind_it(jobs, monkeypatch, requests):
    Locked(key="dies").dispatch()
    fuse = Fuse(jobs, monkeypatch, nth=1, after=True)
    with pytest.raises(Killed):
        jobs.drain()
    fuse.dead = False
    jobs.advance(10)
    dispatch_many([Locked()] * 300)
    pass_time(jobs, 200, by=2)  # the dead holder's slot is free after 90 seconds
    assert ran().count("work>") == 300
    assert requests["get"] < 300 * 8


def test_a_pause_of_any_length_spends_nothing_and_does_not_spin(jobs):
    answers = []

    class Pausable(Work):
        max_releases = 1
        retry_for = 3600

        def middleware(self):
            return [WaitWhile(lambda: answers.append(paused) or paused)]

    paused = True
    Pausable(bad=True).dispatch()
    pass_time(jobs, 4 * 3600, by=10)
    assert ran() == [] and 16 <= len(answers) < 45
    paused = False
    pass_time(jobs, 920, by=10)
    assert len(ran()) > 1 and not jobs.failures  # `retry_for` began with the first real run


def test_a_lock_that_an_outage_kept_is_released_when_the_store_answers_again(jobs, monkeypatch):
    def down(*_):
        raise StoreUnavailable("The store is down.")

    def has_holds():
        lock = OverlapLock.read(stores.stand_in, keys.overlap_lock(ids.derive(None, "")))
        return bool(lock and lock.holds)

    Locked(shared=True).dispatch()
    with monkeypatch.context() as outage:
        outage.setattr(Locked, "meanwhile", lambda: outage.setattr(stores.stand_in, "commit", down))
        jobs.drain()
        assert has_holds()
    until(lambda: not has_holds(), timeout=10)
