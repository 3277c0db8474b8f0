"""The outbox and `sqsjobs relay`, with Django and SQLAlchemy alike."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa
from django.db import transaction
from sqlalchemy.ext.asyncio import async_sessionmaker

from sqsjobs import Job, dispatch_many, settings
from sqsjobs.contrib.outbox import ROWS_AT_ONCE
from sqsjobs.errors import ConfigurationError
from tests.backends.servers import drop_connections, sql
from tests.integrations import mapped, once
from tests.integrations.helpers import caught, on_both, on_postgres, queued, rolled_back
from tests.support.app import Scripted, Secret

# Each commits a row and a job, and is killed at the first moment after the database's COMMIT.
PRODUCERS = {
    "django": """
import django, os
django.setup()
from django.db import connection, transaction
from tests.integrations.library.jobs import Book, Read
with transaction.atomic():
    Read(book=Book.objects.create(title="survivor")).dispatch()
    commit = connection._commit
    connection._commit = lambda: (commit(), os.kill(os.getpid(), 9))
""",
    "sqlalchemy": """
import os
from tests.integrations.mapped import Publish, Session, Show
with Session.begin() as session:
    session.add(show := Show(title="survivor"))
    session.flush()
    Publish(show=show).dispatch()
    dialect = session.bind.dialect
    dialect.do_commit = lambda raw: (raw.commit(), os.kill(os.getpid(), 9))
""",
}
DRILL = int(os.environ.get("OUTBOX_DRILL", 600))


@pytest.fixture
def app(orm):
    site = orm.site()
    site.set(SQSJOBS_OUTBOX="true")
    return site


def waiting(url):
    return sql(url, "SELECT count(*) FROM sqsjobs_outbox")[0][0]


@pytest.mark.parametrize(
    ("url", "outbox"), [("postgres", True), ("sqlite", False)], indirect=["url"]
)
def test_a_producer_killed_right_after_its_commit_loses_no_job_with_the_outbox(
    orm, url, app, outbox
):
    app.set(SQSJOBS_OUTBOX=outbox)
    assert subprocess.call([sys.executable, "-c", PRODUCERS[orm.name]]) == -signal.SIGKILL
    assert sql(url, f"SELECT title FROM {orm.table}") == [("survivor",)]
    assert (app.sqs.size(), waiting(url)) == (0, outbox)
    if outbox:
        assert app.json("relay", "--once") == {"relayed": 1, "complete": True}
        app.run("work", "--once")
        assert (len(app.notes(key="survivor")), waiting(url)) == (1, 0)


def test_rows_follow_the_transaction_and_keep_what_dispatch_was_told(orm, url, app):
    app.provision("line.fifo")
    app.set(SQSJOBS_KEYS="A" * 43 + "=")
    with rolled_back(orm.atomic()):
        Scripted(key="rolled back").dispatch()
    with orm.atomic():
        receipt = Scripted(key="later").dispatch(delay=600, group="tenant-7")
        with rolled_back(orm.atomic()), orm.atomic():
            Scripted(key="savepoint").dispatch()
        for key in ("first", "swallowed"):
            Scripted(key=key).dispatch(queue="line.fifo", deduplication_id="same")
        Secret(key="hidden").dispatch()
    assert (receipt.status, app.sqs.size(), waiting(url)) == ("deferred", 0, 4)
    assert "hidden" not in str(sql(url, "SELECT * FROM sqsjobs_outbox"))
    app.run("relay", "--once")
    [later] = [body for body in app.sqs.bodies() if body["id"] == receipt.id]
    assert later["group"] == "tenant-7"
    assert (app.sqs.depth()["delayed"], app.sqs.size()) == (1, 2)
    assert queued(app.sqs, "line.fifo") == ["first"]


@on_postgres
def test_the_relay_outlasts_sqs_and_the_database_going_away(orm, url, app):
    app.set(AWS_MAX_ATTEMPTS=1)
    app.sqs.configure(down=True)
    relay = app.start("relay")
    with orm.atomic():
        Scripted().dispatch()
    app.until(lambda: "stay in the outbox" in relay.output, 90)
    assert drop_connections(url)
    app.until(lambda: "cannot be read" in relay.output, 90)
    app.sqs.configure(down=False)
    app.until(lambda: waiting(url) == 0)
    assert queued(app.sqs) == ["job"]
    assert relay.stop() == 0


def test_rows_that_cannot_be_sent_stay_and_hold_up_only_their_fifo_group(orm, url, app):
    class Undeployed(Scripted):
        pass

    app.provision("line.fifo")
    with orm.atomic():
        dispatch_many((Scripted() for _ in range(450)), queue="nowhere")
        Undeployed().dispatch(queue="line.fifo", group="a")
        Scripted(key="behind it").dispatch(queue="line.fifo", group="a")
        Scripted(key="another group").dispatch(queue="line.fifo", group="b")
    sql(url, "INSERT INTO sqsjobs_outbox (queue, job, payload) VALUES ('default', '', '{')")
    with orm.atomic():
        Scripted(key="last").dispatch()
    done = app.run("relay", "--once", check=False)
    assert done.returncode == 1 and "knows no job named" in done.stderr
    assert queued(app.sqs) + queued(app.sqs, "line.fifo") == ["last", "another group"]
    assert waiting(url) == 453


@on_both
def test_a_burst_holds_up_only_the_jobs_whose_order_counts(orm, url, app):
    app.provision("line.fifo")
    app.set(SQSJOBS_STORE="memory", SQSJOBS_APP=f"{os.environ['SQSJOBS_APP']},{once.__name__}")
    with orm.atomic():
        for key in "first", "second":
            dispatch_many(Scripted(key="burst") for _ in range(2 * ROWS_AT_ONCE))
            Scripted(key=key).dispatch(queue="line.fifo")
        once.Once(key="unique").dispatch()
        Scripted(key="quiet").dispatch()
    app.run("relay", "--once")
    keys = queued(app.sqs)
    assert keys.index("quiet") < 2 * ROWS_AT_ONCE < keys.index("unique")
    assert queued(app.sqs, "line.fifo") == ["first", "second"] and len(keys) == 4 * ROWS_AT_ONCE + 2


@on_postgres
def test_two_relays_that_are_killed_lose_nothing_and_keep_fifo_order(orm, url, app):
    app.provision("line.fifo")
    with orm.atomic():
        for n in range(DRILL):
            Scripted(key=str(n)).dispatch(queue="line.fifo" if n % 5 else None, group=str(n % 20))
    app.sqs.configure(latency_ms=5, entry_fail_rate=0.01)
    relays = [app.start("relay"), app.start("relay")]
    for share in (0.2, 0.5):
        app.until(lambda share=share: app.sqs.size("line.fifo") > DRILL * share, 120)
        relays.pop(0).kill()
        relays.append(app.start("relay"))
    app.until(lambda: waiting(url) == 0, 180)
    assert set(map(int, queued(app.sqs))) == set(range(0, DRILL, 5))
    in_line = list(map(int, queued(app.sqs, "line.fifo")))
    expected = [n for n in range(DRILL) if n % 5]
    assert sorted(in_line, key=lambda n: n % 20) == sorted(expected, key=lambda n: n % 20)


@on_postgres
def test_with_async_sessions(url, mapped_site, watching):
    mapped_site.set(SQSJOBS_OUTBOX="true", TEST_ASYNC=1)
    Async = watching(async_sessionmaker(mapped.async_engine(url, poolclass=sa.NullPool)))

    async def request():
        async with Async.begin() as session:
            session.add(show := mapped.Show(title="async"))
            await session.flush()
            await mapped.AsyncPublish(show=show).adispatch()

    asyncio.run(request())
    assert mapped_site.json("relay", "--once")["relayed"] == 1
    mapped_site.run("work", "--once")
    assert sql(url, "SELECT title FROM shows") == [("async!",)]


@on_postgres
def test_each_row_is_written_once_however_the_savepoints_end(Session, url, mapped_site):
    mapped_site.set(SQSJOBS_OUTBOX="true")
    sa.event.listen(Session, "after_flush", lambda *_: Scripted(key="listener").dispatch())
    with Session.begin() as session:
        Scripted(key="first").dispatch()
        with rolled_back(session.begin_nested()), session.begin_nested():
            Scripted(key="rolled back").dispatch()
        session.begin_nested()  # still open at the commit
        Scripted(key="open").dispatch()
        session.add(mapped.Show())
    assert (mapped_site.sqs.size(), waiting(url)) == (0, 3)
    mapped_site.run("relay", "--once")
    assert queued(mapped_site.sqs) == ["first", "open", "listener"]


def test_outside_a_transaction_and_under_the_fake_it_is_passed_by(orm, url, app, request):
    assert Scripted().dispatch().status == "queued"
    jobs = request.getfixturevalue("jobs")
    with orm.atomic():
        Scripted(key="caught").dispatch()
    assert (caught(jobs), waiting(url)) == (["caught"], 0)


def test_a_connections_url_is_never_stored(orm, url, app, tmp_path):
    class Elsewhere(Job):
        connection = f"sqlite:///{tmp_path}/elsewhere.db"

        def handle(self): ...

    with orm.atomic():
        Elsewhere().dispatch()
        with pytest.raises(ConfigurationError, match="Set `connection` on Scripted"):
            Scripted().dispatch(connection=Elsewhere.connection)
    [row] = sql(url, "SELECT * FROM sqsjobs_outbox")
    assert "elsewhere.db" not in str(row)


@on_both
def test_a_missing_table_is_named_and_nothing_is_committed(orm, url, app):
    sql(url, "DROP TABLE sqsjobs_outbox")
    with pytest.raises(ConfigurationError, match="migrate"), orm.atomic():
        orm.job_for_new_row("orphan").dispatch()
    assert sql(url, f"SELECT * FROM {orm.table}") == []
    assert "migrate" in app.run("relay", check=False).stderr


def test_a_transaction_on_another_database_is_refused(django_db, site):
    settings.configure(outbox=True)
    with transaction.atomic("other"), pytest.raises(ConfigurationError, match="'default'"):
        Scripted().dispatch()


def test_an_app_without_an_outbox_is_told_so(site):
    assert "has no outbox" in site.run("relay", check=False).stderr
