"""Which session a dispatch waits for, sync and async, and in FastAPI."""

import asyncio
import time
from typing import Annotated

import pytest
import sqlalchemy as sa
from asgiref.sync import async_to_sync
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker

from sqsjobs import DispatchError, batch, chain, dispatch_many, settings
from sqsjobs.contrib.sqlalchemy import share_sessions, watch
from sqsjobs.errors import ConfigurationError
from tests.integrations import mapped
from tests.integrations.helpers import caught, on_both, on_postgres, queued, relay_once
from tests.integrations.mapped import Show
from tests.support.app import Scripted


@pytest.fixture
def show(Session):
    with Session.begin() as session:
        session.add(Show(id=1))


@pytest.fixture
def Async(engine, url, watch_in_test):
    return watch_in_test(async_sessionmaker(mapped.async_engine(url, poolclass=sa.NullPool)))


WORK = {
    "begin": lambda session: session.begin(),
    "add": lambda session: session.add(Show(id=2)),
    "change": lambda session: setattr(session.get(Show, 1), "title", "new"),
    "delete": lambda session: session.delete(session.get(Show, 1)),
    "update": lambda session: session.execute(sa.update(Show).values(title="new")),
    "text": lambda session: session.execute(sa.text("/* select */ DELETE FROM shows")),
    "returning": lambda session: session.scalar(sa.text("DELETE FROM shows RETURNING id")),
    "connection": lambda session: session.connection().execute(sa.insert(Show).values(id=2)),
}
READS = {
    "get": lambda session: session.get(Show, 1),
    "text": lambda session: session.execute(sa.text("-- why\n select 1")),
    "the word": lambda session: session.execute(sa.text("select 'update' as \"delete\"")),
    "a phrase": lambda session: session.execute(
        sa.text("select 1 where 'x' != 'ready for update'")
    ),
    "brackets": lambda session: session.execute(sa.text("select '(delete me)'")),
    "same value": lambda session: setattr(session.get(Show, 1), "title", ""),
}


@on_both
@pytest.mark.parametrize("work", WORK)
def test_a_session_with_something_to_commit_holds_the_job(Session, show, jobs, work, caplog):
    for ending in ("rollback", "close", "commit"):
        with Session() as session:
            WORK[work](session)
            assert Scripted(key=ending).dispatch().status == "deferred"
            getattr(session, ending)()
            session.commit()
    assert caught(jobs) == ["commit"]
    assert caplog.text.count("closed with no commit") == 1


@on_both
@pytest.mark.parametrize("read", READS)
def test_a_session_that_has_only_read_holds_nothing(Session, show, jobs, read):
    with Session() as session:
        READS[read](session)
        assert Scripted().dispatch().status == "queued"


@on_postgres
def test_a_row_lock_is_something_to_commit_and_autocommit_is_not(engine, Session, show, jobs):
    with Session() as session:
        session.execute(sa.text("SET LOCAL statement_timeout = 9000"))
        session.execute(sa.text("TABLE shows"))
        session.get(Show, 1, with_for_update={"read": True})
        assert Scripted().dispatch().status == "queued"
        session.get(Show, 1, with_for_update=True)
        assert Scripted().dispatch().status == "deferred"
    with Session() as session:
        session.execute(sa.select(sa.delete(Show).returning(Show.id).cte()))
        assert Scripted().dispatch().status == "deferred"
    with Session(bind=engine.execution_options(isolation_level="AUTOCOMMIT")) as session:
        session.execute(sa.delete(Show))
        assert Scripted().dispatch().status == "queued"


def test_a_named_session_is_waited_for_whatever_it_has_done(Session, watch_in_test, jobs):
    jobs_and_plans = [
        Scripted(key="job"),
        chain(Scripted(key="step"), Scripted(key="later step")),
        batch([Scripted(key="member")]),
        chain(batch([Scripted(key="nested")]), Scripted(key="later step")),
    ]
    scoped = watch_in_test(orm.scoped_session(Session))
    for ending in (scoped.rollback, scoped.commit):
        with Session.begin():  # Without session=, the jobs would wait for this one.
            for each in jobs_and_plans:
                each.dispatch(session=scoped)
            dispatch_many([Scripted(key="many")], session=scoped())
        assert caught(jobs) == []
        ending()
    assert caught(jobs) == ["job", "step", "member", "nested", "many"]
    with pytest.raises(ConfigurationError, match=r"session=Session\(\)"):
        asyncio.run(Scripted().adispatch(session=scoped))


def test_an_earlier_adispatch_does_not_stop_a_dispatch_naming_a_scoped_session(
    Session, watch_in_test, jobs
):
    scoped = watch_in_test(orm.scoped_session(Session))

    async def view():
        await Scripted().adispatch()

    async_to_sync(view)()  # This copies the coroutine's context back to ours.
    assert Scripted().dispatch(session=scoped).status == "deferred"
    scoped.rollback()


def test_a_named_session_may_be_async_and_must_be_watched(engine, Async, site):
    async def main():
        async with Async() as session:
            assert (await Scripted().adispatch(session=session)).status == "deferred"
            await session.commit()

    asyncio.run(main())
    for wrong in (orm.Session(engine), "session"):
        with pytest.raises(ConfigurationError, match="watched SQLAlchemy session"):
            Scripted(key="refused").dispatch(session=wrong)
    assert queued(site.sqs) == ["job"]


def test_a_job_dispatched_after_the_commit_is_not_lost_to_the_refresh(Session, jobs):
    with Session() as session:
        session.add(show := Show())
        session.commit()
        Scripted(key=str(show.id)).dispatch()  # Reading the id begins another transaction.
    assert caught(jobs) == ["1"]


def test_a_failed_flush_drops_the_job_and_a_flush_listener_may_dispatch(Session, show, jobs):
    sa.event.listen(Session, "after_flush", lambda *_: Scripted(key="listener").dispatch())
    with Session() as session:
        session.add(Show(id=1))
        Scripted(key="conflict").dispatch()
        with pytest.raises(sa.exc.IntegrityError):
            session.commit()
        session.rollback()
        session.add(Show(id=2))
        session.commit()
    assert caught(jobs) == ["listener"]


def test_the_session_used_last_is_the_one_waited_for(Session, show, jobs):
    with Session() as outer, Session() as inner, Session() as reader:
        outer.add(Show())
        inner.add(Show())
        reader.get(Show, 1)
        Scripted(key="inner").dispatch()
        inner.commit()
        Scripted(key="outer").dispatch()
        assert caught(jobs) == ["inner"]
        outer.commit()
    assert caught(jobs) == ["inner", "outer"]


def test_the_connection_is_back_in_the_pool_before_the_jobs_are_sent(
    engine, Session, watch_in_test
):
    scoped, seen = watch_in_test(orm.scoped_session(Session)), []

    class Count(Scripted):
        connection = "sync"

        def handle(self):
            seen.extend([engine.pool.checkedout(), scoped.query(Show).count()])

    scoped.add(Show())
    Count().dispatch()
    scoped.commit()
    assert seen == [0, 1]


def test_a_scoped_session_or_an_engine_can_be_watched_but_not_a_session(
    engine, watch_in_test, jobs
):
    def status(session):
        with session.begin():
            return Scripted().dispatch().status

    assert status(orm.Session(engine)) == "queued"
    assert status(watch_in_test(orm.scoped_session(orm.sessionmaker(engine)))) == "deferred"
    assert status(orm.Session(engine)) == "queued"
    assert status(orm.Session(watch_in_test(engine))) == "deferred"
    with pytest.raises(ConfigurationError, match="not a Session"):
        watch(orm.Session())


def test_a_session_joined_to_an_outer_transaction_suits_tests_and_otherwise_needs_the_outbox(
    engine, Session, site, request
):
    with engine.begin() as connection, Session(bind=connection) as session:
        session.add(Show())
        Scripted(key="by a worker").dispatch()
    assert (site.sqs.size(), relay_once(), queued(site.sqs)) == (0, 1, ["by a worker"])
    settings.configure(outbox=False)
    with engine.begin() as connection, Session(bind=connection) as session:
        session.add(Show())
        with pytest.raises(ConfigurationError, match="joined"):
            Scripted().dispatch()
        jobs = request.getfixturevalue("jobs")
        Scripted().dispatch()
        session.commit()
        assert caught(jobs) == ["job"]


@on_both
def test_async_sessions_in_concurrent_tasks_each_hold_their_own_jobs(Async, site):
    async def request(n, barrier):
        async with Async() as session:
            session.add(Show())
            await barrier.wait()
            assert (await Scripted(key=str(n)).adispatch()).status == "deferred"
            savepoint = await session.begin_nested()
            await Scripted(key="savepoint").adispatch()
            await savepoint.rollback()
            await (session.rollback() if n % 2 else session.commit())

    async def main():
        barrier = asyncio.Barrier(6)
        await asyncio.gather(*(request(n, barrier) for n in range(6)))

    asyncio.run(main())
    assert sorted(queued(site.sqs)) == ["0", "2", "4"]


def test_an_async_engine_can_be_watched_and_its_commit_reports_a_refusal(
    engine, url, watch_in_test, site
):
    async def main():
        async with AsyncSession(watch_in_test(mapped.async_engine(url))) as session:
            await session.begin()
            await Scripted().adispatch(queue="nowhere")
            with pytest.raises(DispatchError):
                await session.commit()
            await session.rollback()

    asyncio.run(main())


def test_neither_adispatch_nor_the_commit_blocks_the_loop(Async, site):
    async def both():
        await Scripted().adispatch()
        async with Async.begin():
            await Scripted().adispatch()

    async def longest_stall():
        task, longest = asyncio.create_task(both()), 0
        while not task.done():
            began = time.monotonic()
            await asyncio.sleep(0.01)
            longest = max(longest, time.monotonic() - began)
        await task
        return longest

    site.sqs.configure(latency_ms=1500)
    assert asyncio.run(longest_stall()) < 1.2
    assert site.sqs.size() == 2


def test_a_fastapi_view_waits_for_the_session_of_a_dependency_in_another_thread(
    Session, show, jobs
):
    app = FastAPI(dependencies=[Depends(share_sessions)])

    def load():
        with Session() as session:
            yield session.get(Show, 1)

    @app.post("/{ending}")
    def rename(ending: str, show: Annotated[object, Depends(load)]):
        show.title = ending
        status = Scripted(key=ending).dispatch().status
        getattr(orm.object_session(show), ending)()
        return status

    with TestClient(app) as client:
        assert [client.post(path).json() for path in ("/rollback", "/commit")] == ["deferred"] * 2
    assert caught(jobs) == ["commit"]
