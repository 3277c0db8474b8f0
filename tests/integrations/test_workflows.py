"""Unique jobs, chains and batches in a transaction."""

from contextlib import nullcontext

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from sqlalchemy.orm import scoped_session

import sqsjobs.aws_lambda
from sqsjobs import DispatchError, batch, chain, connections
from sqsjobs.core.execute.process import process
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.errors import ConfigurationError
from tests.backends.servers import sql
from tests.integrations.helpers import caught, left_behind, queued, relay_once, rolled_back
from tests.integrations.mapped import Show
from tests.integrations.once import Once
from tests.support import ledger
from tests.support.app import Scripted


def plans():
    members = [Scripted(key="member 1"), Scripted(key="member 2")]
    return [
        chain(Scripted(key="step 1"), Scripted(key="step 2")),
        batch(members, then=Scripted(key="then")),
        chain(batch([Scripted(key="nested")]), Scripted(key="after nested")),
        batch([], always=Scripted(key="empty")),
    ]


EVERYTHING = {"step 1", "step 2", "member 1", "member 2", "then", "nested", "after nested", "empty"}


def test_a_rollback_leaves_no_unique_lock_and_a_commit_takes_it(orm, jobs):
    with rolled_back(orm.atomic()):
        Once().dispatch()
    with orm.atomic():
        with rolled_back(orm.atomic()):
            Once().dispatch()
        assert Once().dispatch(after_commit=False).status == "queued"
    with orm.atomic():
        Once(key="twice").dispatch()
        Once(key="twice").dispatch()
    assert Once(key="twice").dispatch().status == "duplicate"
    assert caught(jobs) == ["job", "twice"]


def test_a_send_that_fails_at_the_commit_leaves_no_lock(orm, site):
    site.set(SQSJOBS_STORE="memory")
    with pytest.raises(DispatchError), orm.atomic():
        Once(key=orm.name).dispatch(queue="nowhere")
    assert Once(key=orm.name).dispatch().status == "queued"


def test_a_unique_key_is_read_from_the_row_as_it_was_at_dispatch(orm, jobs, monkeypatch):
    with orm.atomic():
        job = orm.job_for_new_row("key")
        monkeypatch.setattr(type(job), "unique_for", 60)
        monkeypatch.setattr(type(job), "unique_key", lambda it: next(iter(it))[1].title)
        job.dispatch()
        next(iter(job))[1].title = "changed"
        orm.job_for_new_row("key").dispatch()
    assert len(jobs.dispatches) == 1


def test_debounce_on_a_fifo_queue_is_refused_at_dispatch(orm, jobs):
    class Debounced(Scripted):
        debounce = 5

    with orm.atomic(), pytest.raises(ConfigurationError, match="FIFO"):
        Debounced().dispatch(queue="line.fifo")


def test_chains_and_batches_wait_for_the_commit(orm, jobs):
    with rolled_back(orm.atomic()):
        for plan in plans():
            plan.dispatch()
    with orm.atomic():
        _, started, *_ = [plan.dispatch() for plan in plans()]
        assert caught(jobs) == []
        assert not started.finished
    jobs.drain()
    assert sorted(each.key for each in ledger.read("done")) == sorted(EVERYTHING)
    assert sqsjobs.Batch.get(started.id).done == 2


def test_adispatch_of_a_chain_or_batch_joins_a_sync_callers_transaction(django_db, jobs):
    with rolled_back(transaction.atomic()):
        for plan in plans():
            async_to_sync(plan.adispatch)()
    assert caught(jobs) == []


def test_chains_batches_and_unique_jobs_go_through_the_outbox_and_the_relay_takes_the_locks(
    orm, url, empty
):
    site = orm.site()
    site.set(
        SQSJOBS_STORE=empty("sqlite"),
        SQSJOBS_APP="tests.integrations.once,tests.integrations.mapped",
    )
    site.provision("default")
    with left_behind(), orm.atomic():
        for plan in [*plans(), Once(key="once"), Once(key="once")]:
            plan.dispatch()
    assert (site.sqs.size(), sql(url, "SELECT count(*) FROM sqsjobs_outbox")) == (0, [(7,)])
    site.run("relay", "--once")
    site.work()
    site.noted("done", len(EVERYTHING) + 1)
    site.drained()
    assert sorted(each.key for each in site.notes("done")) == sorted({*EVERYTHING, "once"})


@pytest.mark.parametrize("ending", ["commit", "rollback", "left behind"])
def test_a_batch_waits_for_just_the_jobs_that_a_member_has_committed(orm, site, ending):
    site.set(SQSJOBS_STORE="memory")

    class Adds(Scripted):
        def handle(self):
            transaction = rolled_back(orm.atomic()) if ending == "rollback" else orm.atomic()
            with left_behind() if ending == "left behind" else nullcontext(), transaction:
                sqsjobs.current_job().batch.add([Scripted(key="added")])

    def run_next_job():
        connection = connections.get()
        [message] = connection.receive("default", limit=1, wait=0, lease=60)
        assert process(message, connection, RuntimeHooks()).hide_for is None
        connection.delete("default", [message.handle])

    started = batch([Adds()]).dispatch()
    run_next_job()
    if ending != "rollback":
        assert not sqsjobs.Batch.get(started.id).finished
        assert relay_once() == (ending == "left behind")
        run_next_job()
    assert sqsjobs.Batch.get(started.id).finished


def test_a_session_that_a_job_leaves_open_holds_up_neither_its_chain_nor_the_next_job(
    Session, watch_in_test, site
):
    plain, scoped = Session(), watch_in_test(scoped_session(Session))

    class Careless(Scripted):
        def handle(self):
            plain.add(Show())
            scoped.add(Show())

    chain(Careless(), Scripted(key="next")).dispatch()
    sqsjobs.aws_lambda.handler(sqsjobs.testing.receive_lambda_event("default", wait=2))
    assert "next" in queued(site.sqs)
    assert plain.new and not scoped.new
