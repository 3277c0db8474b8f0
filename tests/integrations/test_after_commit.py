"""Dispatching in a transaction. Each test runs with Django and with SQLAlchemy."""

import threading

import pytest

from sqsjobs import DispatchError, dispatch_many, settings
from tests.integrations.helpers import caught, on_both, queued, rolled_back
from tests.support import ledger
from tests.support.app import Scripted


@on_both
def test_a_job_is_sent_at_the_commit_under_the_id_that_dispatch_gave(orm, site):
    with orm.atomic():
        receipt = Scripted().dispatch()
        assert (receipt.status, site.sqs.size()) == ("deferred", 0)
    assert [body["id"] for body in site.sqs.bodies()] == [receipt.id]
    assert Scripted().dispatch().status == "queued"


@on_both
def test_a_rollback_sends_nothing_then_or_at_the_next_commit(orm, site):
    with rolled_back(orm.atomic()):
        Scripted(key="rolled back").dispatch()
        with orm.atomic():
            Scripted(key="its savepoint was released").dispatch()
    with orm.atomic():
        Scripted(key="before").dispatch()
        with rolled_back(orm.atomic()):
            Scripted(key="in the savepoint").dispatch()
            with orm.atomic():
                Scripted(key="deeper").dispatch()
        with orm.atomic():
            Scripted(key="released").dispatch()
        assert site.sqs.size() == 0
    assert queued(site.sqs) == ["before", "released"]


def test_a_job_or_a_dispatch_can_opt_out(orm, jobs):
    class SentAtOnce(Scripted):
        after_commit = False

    with rolled_back(orm.atomic()):
        assert SentAtOnce(key="class").dispatch().status == "queued"
        SentAtOnce(key="overruled").dispatch(after_commit=True)
        Scripted(key="call").dispatch(after_commit=False)
    assert caught(jobs) == ["class", "call"]


def test_what_is_sent_is_the_job_as_it_was_at_dispatch(orm, jobs):
    with orm.atomic():
        job = Scripted(key="then")
        job.dispatch()
        job.key = "later"
    assert caught(jobs) == ["then"]


def test_another_thread_is_not_in_the_transaction(orm, jobs):
    with rolled_back(orm.atomic()):
        thread = threading.Thread(target=Scripted(key="elsewhere").dispatch)
        thread.start()
        thread.join()
    assert caught(jobs) == ["elsewhere"]


def test_a_commit_sends_ten_to_a_call_and_keeps_each_fifo_group_in_order(orm, site):
    site.provision("line.fifo")
    with orm.atomic():
        assert dispatch_many(Scripted(key=str(n)) for n in range(1200)).deferred == 1200
    assert site.sqs.calls("SendMessageBatch") == 120
    assert site.sqs.size() == 1200
    site.sqs.configure(entry_fail_rate=0.05)
    with orm.atomic():
        dispatch_many((Scripted(key=str(n)) for n in range(40)), queue="line.fifo")
    assert queued(site.sqs, "line.fifo") == [str(n) for n in range(40)]


def test_a_job_that_cannot_be_sent_is_reported_and_holds_up_no_other(orm, site):
    with pytest.raises(DispatchError, match="is committed, but 1 of its 3") as raised, orm.atomic():
        orm.job_for_new_row("saved").dispatch()
        Scripted(key="lost").dispatch(queue="nowhere")
        Scripted(key="after").dispatch()
    assert raised.value.jobs == [Scripted(key="lost")]
    assert site.sqs.size() == 2
    with orm.atomic():  # The connection or session can still be used.
        Scripted().dispatch()
    assert site.sqs.size() == 3


def test_the_sync_connection_runs_the_job_after_the_commit_and_its_error_propagates(orm):
    settings.configure(connection="sync")
    with pytest.raises(ValueError, match="it broke"), orm.atomic():
        Scripted(runs=("raise",)).dispatch()
        orm.job_for_new_row("committed").dispatch()
        assert ledger.read() == []
    assert len(ledger.read(key="committed")) == 1
