"""Batches: loading them, counting their jobs, their callbacks, cancelling and retrying."""

import asyncio
import random
from datetime import timedelta

import pytest

from sqsjobs import (
    Batch,
    DispatchError,
    Job,
    batch,
    chain,
    connections,
    current_job,
    failed,
    stores,
)
from sqsjobs.connections.base import SendEntry
from sqsjobs.core.dispatch import send
from sqsjobs.errors import ConfigurationError, DefinitionError, ServiceError, StoreUnavailable
from sqsjobs.middleware import Skip
from sqsjobs.workflows import BatchNotFound, step
from sqsjobs.workflows.batches import completion, record, shards
from tests.support import ledger
from tests.workflows.app import AddsChain, OnMail, Report, Spawn, Work, rows
from tests.workflows.helpers import at_once, mend, ran, reports

A, B = Work(key="a"), Work(key="b")
BAD = Work(key="bad", bad=True)
CALLBACKS = {name: Report(key=name) for name in ("then", "catch", "always")}


def counts(found):
    status = Batch.get(found.id).status()
    return status.total, status.done, status.failed, status.skipped


def key(job):
    return job.key


def test_all_succeed(jobs):
    found = batch([A, step(B, delay=60)], name="pair", **CALLBACKS).dispatch()
    jobs.drain()
    assert (found.name, found.progress, found.pending, found.finished) == ("pair", 0.5, 1, False)
    jobs.advance(60)
    jobs.drain()
    assert (found.progress, found.finished, found.cancelled) == (1, True, False)
    assert (ran("report"), reports()["then"]) == (["then", "always"], [2, 2, 0])


def test_the_first_failure_cancels_and_the_rest_are_skipped(jobs):
    found = batch([BAD, A, B], **CALLBACKS).dispatch()
    jobs.drain(raise_failures=False)
    assert (ran(), ran("report"), counts(found)) == (["bad"], ["catch", "always"], (3, 0, 1, 2))
    assert (found.cancelled, found.finished, found.skipped) == (True, True, 2)
    mend()
    failed.retry(batch=found.id)
    jobs.drain()
    assert (ran("report"), counts(found)) == (["catch", "always"], (3, 1, 0, 2))


def test_allowed_failures_are_counted_once_and_mended_in_place(jobs_on_each_store):
    jobs = jobs_on_each_store
    with batch(allow_failures=True, **CALLBACKS).open("import") as found:
        found.add([A, BAD, Work(key="worse", bad=True), Spawn(), A], key=key)
    for _ in range(2):
        jobs.duplicate()
        jobs.drain(raise_failures=False)
    assert (ran("report"), counts(found)) == (["catch", "always"], (6, 4, 2, 0))
    assert (found.finished, found.cancelled, found.progress, ran().count("a")) == (
        True,
        False,
        1,
        1,
    )
    mend()
    # Each copy of a failing member ran and failed, so each member has several failures.
    one_failure_each = {job.id: job for job in failed.find(batch=found.id)}.values()
    for job, done in zip(one_failure_each, (5, 6), strict=True):
        failed.retry(job)
        jobs.drain()
        assert counts(found) == (6, done, 6 - done, 0)
    assert ran("report") == ["catch", "always", "then"]
    assert [each.id for each in Batch.recent()] == [found.id]


def test_cancelling_skips_what_has_not_started_and_never_runs_then(jobs):
    found = batch([A, step(B, delay=60)], **CALLBACKS).dispatch()
    jobs.drain()
    Batch.get(f" {found.id.upper()}\n").cancel()
    assert found.status().state == "cancelling"
    jobs.advance(60)
    jobs.drain()
    assert (ran(), ran("report"), found.status().state) == (["a"], ["always"], "cancelled")


def test_a_cancelled_batch_stops_its_loader(jobs):
    def endless(found):
        for n in range(10**9):
            if n == 1500:
                found.cancel()
            yield A

    with batch(**CALLBACKS).open() as found:
        found.add(endless(found))
    jobs.drain()
    assert (ran(), ran("report")) == ([], ["always"])
    assert 0 < found.total == found.skipped <= 1500


def test_a_batch_that_was_cut_short_never_succeeds(jobs):
    with batch([BAD], **CALLBACKS).open() as found:
        jobs.drain(raise_failures=False)
        found.add([A])
    mend()
    failed.retry(all=True)
    jobs.drain()
    assert (counts(found), ran("report")) == ((1, 1, 0, 0), ["catch", "always"])


def test_an_empty_batch_finishes(jobs):
    found = asyncio.run(batch([], **CALLBACKS).adispatch())
    jobs.drain()
    assert (found.finished, found.progress, ran("report")) == (True, 1, ["then", "always"])


def test_a_skipped_or_deleted_member_is_done(jobs):
    class Skipped(Work):
        def middleware(self):
            return [Skip(lambda: self.key == "work")]

    found = batch([Skipped(), Skipped(key="kept")]).dispatch()
    jobs.drain()
    assert (ran(), counts(found)) == (["kept"], (2, 2, 0, 0))


def test_an_open_batch_cannot_finish_and_a_broken_loader_leaves_it_open(jobs):
    def broken():
        yield A
        raise OSError("The file is cut off.")

    with pytest.raises(OSError, match="cut off"), batch(**CALLBACKS).open(key=7) as found:
        found.add(broken())
    jobs.drain()
    assert (ran(), ran("report"), found.status().state, found.progress) == (["a"], [], "open", 0)
    with batch(always=Report(key="other")).open(key=7) as again:
        again.add([A, B, B])
    jobs.drain()
    assert (again.id, ran(), ran("report")) == (found.id, ["a", "b", "b"], ["then", "always"])


def test_a_resumed_loader_may_bring_its_keys_in_any_order(jobs):
    members = [Work(key=str(n)) for n in range(1500)]
    for part in members[:1100], members[900:1300], random.Random(1).sample(members, 1500):
        found = batch().open("import")
        found.add(part, key=key)
    found.seal()
    jobs.drain()
    assert len(ran()) == len(set(ran())) == found.total == found.done == 1500


def test_loaders_that_race_share_one_batch(jobs_on_each_store):
    def load():
        found = batch(always=Report(key="always")).open("import")
        found.add((Work(key=str(n)) for n in range(10)), key=key)
        return found.id

    (id,) = set(at_once(4, load))
    at_once(4, Batch.get(id).seal)
    jobs_on_each_store.drain()
    assert (len(ran()), ran("report"), reports()["always"]) == (10, ["always"], [10, 10, 0])


def test_a_sealed_batch_takes_what_it_has_again_and_nothing_new(jobs):
    for _ in range(2):
        with batch().open("import") as found:
            found.add([A], key=key)
    with pytest.raises(ConfigurationError, match=r"sealed.*new key"):
        Batch.get(found.id).add([B])
    assert jobs.dispatched() == [A]


def test_members_add_jobs_to_the_batchs_connection_when_that_is_a_url(site):
    url = f"sqlite:///{site.folder}/queues.db"
    site.set(SQSJOBS_APP="tests.workflows.app", SQSJOBS_STORE=f"sqlite:///{site.folder}/store.db")
    site.provision("default")
    connections.get(url).provision("default")
    found = batch([Spawn(), AddsChain()]).dispatch(connection=url)
    site.work(url)
    site.until(lambda: found.finished or site.sqs.size())
    assert (site.sqs.size(), sorted(ran())) == (0, ["0", "0.0", "0.1", "first", "second"])


def test_members_add_members(jobs):
    found = batch([Spawn(width=3, depth=3)], **CALLBACKS).dispatch(queue="crawl")
    jobs.drain()
    assert (reports()["then"], found.total) == ([40, 40, 0], 40)
    assert {each.queue for each in jobs.dispatches} == {"crawl"}


def test_a_member_that_adds_and_ends_while_the_shards_are_read_is_not_missed(jobs, monkeypatch):
    class Parent(Job):
        def handle(self):
            current_job().batch.add([step(Work(key="child"), delay=60)])

    def scan_slowly(partition):
        if partition.endswith(":15") and not jobs.dispatched(Work):  # the child's has been read
            jobs.drain()
        return scan(partition)

    places, scan = iter(["15/parent", "3/child"]), stores.stand_in.scan
    monkeypatch.setattr(shards, "choose", lambda *_: next(places))
    found = batch([Parent()]).open()
    # With a deeper hint, adding the child does not write the record, so only a second read tells.
    record.update(found.id, lambda stored: stored.replace(hint_depth=9))
    monkeypatch.setattr(stores.stand_in, "scan", scan_slowly)
    monkeypatch.setattr(completion, "finish_if_complete", only_once(completion.finish_if_complete))
    found.seal()
    assert (found.finished, found.total, found.done) == (False, 2, 1)


def only_once(function):
    """The parent's own look at the batch is left out, as if it were yet to come."""
    calls = iter([function])
    return lambda *arguments, **rest: next(calls, lambda *_, **__: None)(*arguments, **rest)


def test_a_member_that_is_retried_does_not_add_its_jobs_twice(jobs):
    class Parent(Job):
        tries, backoff = 2, 0

        async def handle(self):
            await current_job().batch.aadd([A, A])
            await current_job().batch.aadd([Work(key=f"try {self.attempts}")])
            assert self.attempts == 2

    found = batch([Parent()]).dispatch()
    jobs.drain()
    assert (sorted(ran()), found.done) == (["a", "a", "try 1", "try 2"], 5)


def test_a_chain_is_one_member(jobs):
    members = [chain(A, B), chain(A, BAD, B, catch=Report(key="own catch"))]
    found = batch(members, allow_failures=True, **CALLBACKS).dispatch()
    jobs.drain(raise_failures=False)
    assert (counts(found), set(reports())) == ((2, 1, 1, 0), {"own catch", "catch", "always"})
    mend()
    failed.retry(batch=found.id)
    jobs.drain()
    assert (reports()["then"], ran().count("b")) == ([2, 2, 0], 2)


def test_cancelling_stops_a_member_chain_between_steps(jobs):
    found = batch([chain(A, step(B, delay=5), A)]).dispatch()
    jobs.drain()
    found.cancel()
    jobs.advance(5)
    jobs.drain()
    assert (ran(), counts(found), found.finished) == (["a"], (1, 0, 0, 1), True)


def test_the_queue_given_at_dispatch_takes_every_member(jobs):
    batch([A, OnMail(), step(B, queue="own")], then=OnMail(), always=A).dispatch(queue="q", delay=5)
    jobs.advance(5)
    jobs.drain()
    where = [(each.queue, each.delay) for each in jobs.dispatches]
    assert where == [("q", 5), ("q", 5), ("own", 5), ("mail", 0), ("q", 0)]


def test_a_refused_member_is_named_and_not_counted(jobs, monkeypatch):
    send = jobs.connection.send

    def refusing(queue, entries):
        return {0: ServiceError("No.")} if '"key":"b"' in entries[0].body else send(queue, entries)

    with monkeypatch.context() as patch, pytest.raises(DispatchError) as caught:
        patch.setattr(jobs.connection, "send", refusing)
        batch([A, B, Work()]).open("import")
    assert (caught.value.jobs, Batch.recent()[0].total) == ([B, Work()], 1)
    batch([A, B, Work()]).open("import").seal()
    jobs.drain()
    assert (ran(), Batch.recent()[0].finished) == (["a", "b", "work"], True)


def test_members_wait_for_the_commit_and_a_rolled_back_load_can_be_repeated(jobs, sessions):
    with sessions() as session:
        for end in session.rollback, session.commit:
            session.begin()
            with batch(**CALLBACKS).open("import") as found:
                found.add([A, B], key=key)
            jobs.assert_not_dispatched()
            end()
    jobs.drain()
    assert (ran(), reports()["then"]) == (["a", "b"], [2, 2, 0])


def test_jobs_that_a_member_adds_in_a_transaction_count_only_if_it_commits(jobs, sessions):
    class Parent(Work):
        def handle(self):
            with sessions.begin():
                current_job().batch.add([step(A, delay=5)])
                assert not self.bad

    found = batch([Parent(), Parent(bad=True)], allow_failures=True).dispatch()
    jobs.drain(raise_failures=False)
    assert (counts(found), found.finished) == ((3, 1, 1, 0), False)
    jobs.advance(5)
    jobs.drain()
    assert (counts(found), found.finished) == ((3, 2, 1, 0), True)


def test_a_generator_is_not_dispatched_twice_as_an_empty_batch(jobs):
    plan = batch(rows(3))
    plan.dispatch()
    with pytest.raises(DefinitionError, match="have been read"):
        plan.dispatch()
    assert len(Batch.recent()) == 1


def test_finished_batches_expire_and_their_key_is_free_again(jobs):
    with batch([A]).open("nightly") as clean:
        failing = batch([BAD]).dispatch()
    jobs.drain(raise_failures=False)
    assert [each.id for each in Batch.recent()] == [failing.id, clean.id]
    assert [each.id for each in Batch.recent(1)] == [failing.id]
    jobs.advance(timedelta(days=8))
    assert [each.id for each in Batch.recent()] == [failing.id]
    with pytest.raises(BatchNotFound, match="may have expired"):
        Batch.get(clean.id)
    with batch([A]).open("nightly") as again:
        assert again.id != clean.id
    jobs.advance(timedelta(days=61))
    mend()
    failed.retry(all=True)
    jobs.drain()
    assert (Batch.recent(), ran()) == ([], ["a", "bad", "a", "bad"])  # they outlive their batch


def test_a_callback_that_an_outage_of_the_store_has_sent_twice_runs_once(jobs, monkeypatch):
    def down(*_):
        raise StoreUnavailable("The store is down.")

    def send_and_lose_the_store(prepared):
        dispatch(prepared)
        for call in ("get", "commit"):
            outage.setattr(stores.stand_in, call, down)

    batch([A], then=Report(key="then")).dispatch()
    dispatch = send.dispatch
    with monkeypatch.context() as outage:
        outage.setattr(send, "dispatch", send_and_lose_the_store)
        jobs.drain()
    assert not ledger.read("report")
    for _ in range(3):
        jobs.advance(60)
        jobs.drain()
    assert ran() == ["a"] and len(ledger.read("report")) == 1


def test_a_second_copy_that_mends_a_failure_sends_then_although_its_check_is_cut_short(
    jobs, monkeypatch
):
    def down(*_, **__):
        raise StoreUnavailable("The store is down.")

    batch([BAD], allow_failures=True, then=Report(key="then")).dispatch()
    [message] = jobs.connection.receive("default", limit=1, wait=0, lease=0)
    jobs.drain(raise_failures=False)
    mend()
    jobs.connection.send("default", [SendEntry(message.body)])
    with monkeypatch.context() as outage:
        outage.setattr(completion, "finish_if_complete", down)
        jobs.drain()
    jobs.advance(60)
    jobs.drain()
    assert [note.counts for note in ledger.read("report")] == [[1, 1, 0]]
