"""Chains: their steps run in order, and a failed step stops the rest."""

import asyncio
import os
from datetime import UTC, datetime, timedelta

import pytest

from sqsjobs import Job, batch, chain, configure, failed, stores
from sqsjobs.connections.base import SendEntry
from sqsjobs.errors import (
    ConfigurationError,
    DefinitionError,
    PayloadError,
    SqsJobsError,
    StoreMissing,
)
from sqsjobs.middleware import Skip
from sqsjobs.workflows import step
from tests.support.ledger import note
from tests.workflows.app import Last, Limited, Once, OnMail, Report, Sealed, Work
from tests.workflows.helpers import mend, ran, reports

A, B, C = (Work(key=key) for key in "abc")
BAD = Work(key="bad", bad=True)


def test_steps_run_in_order_and_once_though_each_comes_twice(jobs_on_each_store):
    jobs = jobs_on_each_store
    receipt = chain(A, B, C).dispatch()
    assert [(each.id, each.job) for each in jobs.dispatches] == [(receipt.id, A)]
    for _ in range(2):
        jobs.duplicate()
        jobs.drain()
    assert ran() == ["a", "b", "c"]


def test_plain_jobs_need_no_store(jobs):
    stores.stand_in = None
    configure(store="none")
    chain(A, BAD, C, catch=Report(key="catch")).dispatch()
    jobs.drain(raise_failures=False)
    assert (ran(), ran("report")) == (["a", "bad"], ["catch"])
    with pytest.raises(StoreMissing, match=r"A batch needs the store.*sqsjobs provision"):
        chain(A, batch([B])).dispatch()


def test_catch_waits_for_the_last_try_and_a_retry_resumes(jobs):
    class Twice(Work):
        tries, backoff = 2, 10

    chain(A, Twice(key="bad", bad=True), C, catch=Report(key="catch")).dispatch()
    jobs.drain()
    assert ran("report") == []
    for failures in (1, 2):
        jobs.advance(10)
        jobs.drain(raise_failures=False)
        assert (ran("report"), "c" in ran()) == (["catch"] * failures, False)
        if failures == 2:
            mend()
        assert len(failed.retry(all=True)) == 1
        jobs.drain()
    assert ran() == ["a", *["bad"] * 5, "c"]


def test_deleting_or_skipping_moves_it_on_and_releasing_does_not(jobs):
    class Deletes(Job):
        def handle(self):
            self.delete()

    class Skipped(Work):
        def middleware(self):
            return [Skip(True)]

    class Releases(Job):
        def handle(self):
            note("released")
            if len(ran("released")) == 1:
                self.release(60)

    chain(Deletes(), Skipped(), A, Releases(), B).dispatch()
    jobs.drain()
    assert ran() == ["a"]
    jobs.advance(60)
    jobs.drain()
    assert ran() == ["a", "b"]


def test_each_step_has_its_queue_and_its_delay_counts_from_its_turn(jobs):
    chain(A, OnMail(), step(B, queue="video", delay=100), C).dispatch(queue="q", delay=50)
    for seconds, runs in (49, 0), (1, 2), (99, 2), (1, 4):
        jobs.advance(seconds)
        jobs.drain()
        assert len(ran()) == runs
    where = [(each.queue, each.delay) for each in jobs.dispatches]
    assert where == [("q", 50), ("mail", 0), ("video", 100), ("q", 0)]


def test_a_step_due_at_a_time_keeps_that_time(jobs):
    chain(step(A, delay=3000), step(B, delay=datetime.now(UTC) + timedelta(hours=1))).dispatch()
    for seconds, runs in (3000, ["a"]), (590, ["a"]), (10, ["a", "b"]):
        jobs.advance(seconds)
        jobs.drain()
        assert ran() == runs


def test_no_step_or_member_is_dropped_as_a_repeat(jobs):
    Once().dispatch(delay=60)
    chain(Once(), Once(), Last(), batch([Once(), Once(), Last()]), C).dispatch()
    jobs.drain()
    assert ran() == ["work"] * 6 + ["c"]


@pytest.mark.parametrize("first", [[], [A]])
def test_a_batch_is_a_step(jobs, first):
    middle = batch((Work(key="m") for _ in range(5)), always=Report(key="always"))
    chain(*first, middle, batch([]), batch([B]), C).dispatch()
    jobs.drain()
    jobs.duplicate()
    jobs.drain()
    assert ran() == ["a"] * len(first) + ["m"] * 5 + ["b", "c"]
    assert reports() == {"always": [5, 5, 0]}


def test_a_failure_in_a_batch_stops_the_chain_until_it_is_retried(jobs):
    chain(batch([A, BAD]), C, catch=Report(key="catch")).dispatch()
    jobs.drain(raise_failures=False)
    assert (ran(), ran("report")) == (["a", "bad"], ["catch"])
    mend()
    failed.retry(all=True)
    jobs.drain()
    assert ran() == ["a", "bad", "bad", "c"]


def test_an_allowed_failure_does_not_stop_it(jobs):
    chain(batch([BAD, A], allow_failures=True), C, catch=Report(key="catch")).dispatch()
    jobs.drain(raise_failures=False)
    assert (ran(), ran("report")) == (["bad", "a", "c"], [])


def test_later_steps_stay_encrypted_and_large_ones_go_to_the_bucket(jobs):
    configure(keys="a2tra2tra2tra2tra2tra2tra2tra2tra2tra2tra2s=", bucket="payloads")
    large = Work(key="large", padding=os.urandom(1_200_000).hex())
    many = [Work(key="many", padding=os.urandom(200_000).hex()) for _ in range(6)]
    chain(A, Sealed(password="hunter2"), large, *many).dispatch()
    (message,) = jobs.connection.receive("default", limit=1, wait=0, lease=0)
    objects = jobs.connection.bucket().objects
    assert len(objects) == 2 and all(message.body.count(key) for key in objects)
    jobs.drain()
    assert ran() == ["a", "hunter2", "large", *["many"] * 6]
    chain(A, Sealed(password="hunter2")).dispatch()
    assert "hunter2" not in jobs.connection.receive("default", limit=1, wait=0, lease=0)[0].body


def test_a_workflow_keeps_its_order_on_a_fifo_queue(jobs):
    members = [Limited(key="x", limit=1, per=10), Limited(key="x", limit=1, per=10), B]
    chain(A, batch(members), C).dispatch(queue="orders.fifo", group="order-7")
    jobs.drain()
    assert ran() == ["a", "x"]
    jobs.advance(11)
    jobs.drain()
    assert ran() == ["a", "x", "x", "b", "c"]
    assert {each.group for each in jobs.dispatches} == {"order-7"}


def test_a_long_chain_runs_on_the_sync_connection():
    configure(connection="sync")
    asyncio.run(chain(*(Work(key=str(n)) for n in range(300)), batch([A]), B).adispatch())
    assert ran() == [*map(str, range(300)), "a", "b"]
    with pytest.raises(ValueError, match="bad is bad"):
        chain(A, BAD, C).dispatch()


def test_a_message_cannot_make_a_worker_open_a_connection(jobs):
    chain(A, step(B, connection="memory")).dispatch()
    (message,) = jobs.connection.receive("default", limit=1, wait=0, lease=9999)
    jobs.connection.send("default", [SendEntry(message.body.replace("memory", "sqlite:///x.db"))])
    with pytest.raises(SqsJobsError, match="may not name a connection by its URL"):
        jobs.drain()


def heavy(size):
    return Work(padding=os.urandom(size).hex())


@pytest.mark.parametrize(
    ("write", "error", "advice"),
    [
        (lambda: chain(), DefinitionError, "1 to 1,000 steps"),
        (lambda: chain(*[A] * 1001), DefinitionError, "1 to 1,000 steps"),
        (lambda: chain([A, B]), DefinitionError, r"chain\(\*jobs\)"),
        (lambda: chain(A, Work), DefinitionError, r"as in Work\(...\)"),
        (lambda: chain(A, catch=print), DefinitionError, "A function cannot be queued"),
        (lambda: chain(A, chain(B)), DefinitionError, "A job was expected"),
        (lambda: chain(A, step(B, qeue="x")), TypeError, "no option 'qeue'"),
        (lambda: chain(A, step(B, queue="x.fifo", delay=5)), ConfigurationError, "cannot delay"),
        (lambda: chain(A, step(B, connection="redis://:pw@127.0.0.1")), ConfigurationError, "URL"),
        (lambda: chain(A, heavy(600_000), heavy(600_000)), PayloadError, "SQSJOBS_BUCKET"),
        (lambda: chain(A, batch([B]), heavy(300_000)), PayloadError, "What follows the batch"),
        (lambda: batch([chain(A, batch([B]))]), DefinitionError, "cannot hold another batch"),
        (lambda: batch(A), DefinitionError, r"batch\(\[job\]\)"),
        (lambda: batch([A], then=Report), DefinitionError, "not the class"),
        (lambda: batch([A], name="x" * 201), DefinitionError, "up to 200"),
        (lambda: batch([step(A, delay=timedelta(days=61))]), ConfigurationError, "60 days"),
    ],
)
def test_a_mistake_anywhere_is_refused_before_anything_is_sent(jobs, write, error, advice):
    with pytest.raises(error, match=advice):
        write().dispatch()
    jobs.assert_not_dispatched()
