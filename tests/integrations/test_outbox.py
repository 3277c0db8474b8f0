"""The outbox and `sqsjobs relay`, with Django and SQLAlchemy alike."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from unittest.mock import patch

import pytest
import sqlalchemy as sa
from django.core.management import call_command
from django.db import transaction
from django.test import override_settings
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import sessionmaker

import sqsjobs.aws_lambda
from sqsjobs import DispatchError, connections, dispatch_many, events, settings
from sqsjobs._util import clock
from sqsjobs.connections.urls import without_secrets
from sqsjobs.contrib.outbox import relay as relay_module
from sqsjobs.contrib.outbox.table import ROWS_AT_ONCE
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError, Unavailable
from sqsjobs.maintenance import tasks
from sqsjobs.operations.queues import provision
from tests.backends.servers import drop_connections, sql
from tests.integrations import mapped, once
from tests.integrations.helpers import (
    caught,
    left_behind,
    on_both,
    on_postgres,
    queued,
    relay_once,
    rolled_back,
    waiting,
)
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
    return orm.site()


def sqs_outage():
    """Every send fails at once. A real outage would spend seconds on boto3's retries."""
    return patch.object(type(connections.get()), "send", side_effect=Unavailable("SQS is down."))


def tick():
    sqsjobs.aws_lambda.handler({"sqsjobs": "tick"})


@on_both
def test_a_producer_killed_right_after_its_commit_loses_no_job(orm, url, app):
    assert subprocess.call([sys.executable, "-c", PRODUCERS[orm.name]]) == -signal.SIGKILL
    assert sql(url, f"SELECT title FROM {orm.table}") == [("survivor",)]
    assert (app.sqs.size(), waiting(url)) == (0, 1)
    app.advance(31)
    app.work()
    app.noted(None, key="survivor")
    app.until(lambda: waiting(url) == 0)


def test_an_outage_does_not_make_the_commit_raise_and_the_tick_sends_the_row_later(orm, url, app):
    with sqs_outage(), orm.atomic():
        Scripted().dispatch()
    tick()
    assert (app.sqs.size(), waiting(url)) == (0, 1)
    clock.offset += 31
    tick()
    assert (queued(app.sqs), waiting(url)) == (["job"], 0)
    assert "outbox" not in app.sqs.bodies()[0]


def test_a_missing_queue_makes_each_commit_raise_and_its_jobs_wait_for_it(orm, url, app):
    for key in ("first", "second"):
        with pytest.raises(DispatchError, match="stay in the outbox"), orm.atomic():
            Scripted(key=key).dispatch(queue="line.fifo")
    app.provision("line.fifo")
    assert relay_once() == 2
    assert queued(app.sqs, "line.fifo") == ["first", "second"]


def test_with_the_outbox_off_a_dispatch_needs_no_table_and_an_outage_raises(orm, url, app):
    app.set(SQSJOBS_OUTBOX="false")
    sql(url, "DROP TABLE sqsjobs_outbox")
    with orm.atomic():
        Scripted().dispatch()
    with sqs_outage(), pytest.raises(DispatchError), orm.atomic():
        Scripted().dispatch()
    assert queued(app.sqs) == ["job"]


@on_both
def test_a_producer_first_sends_the_older_rows_of_its_group_or_key(orm, url, app):
    class Debounced(Scripted):
        debounce = 5

        def unique_key(self):
            return url

    app.set(SQSJOBS_STORE="memory")
    app.provision("line.fifo")

    def dispatch_all(age):
        Scripted(key=f"{age} grouped").dispatch(queue="line.fifo", group='50% "é"')
        Scripted(key=f"{age} ungrouped").dispatch(queue="line.fifo")
        Debounced(key=age).dispatch()
        return once.Once(key=url).dispatch().id

    with left_behind(), orm.atomic():
        older_unique_id = dispatch_all("old")
        Scripted(key="unrelated").dispatch(queue="line.fifo", group="another")
    with orm.atomic():
        dispatch_all("new")
    assert waiting(url) == 1
    for group in ("grouped", "ungrouped"):
        keys = [key for key in queued(app.sqs, "line.fifo") if key.split()[1] == group]
        assert keys == [f"old {group}", f"new {group}"]
    [unique] = [body for body in app.sqs.bodies() if "unique" in body["uses"]]
    assert unique["id"] == older_unique_id
    debounced = [body for body in app.sqs.bodies() if "debounce" in body["uses"]]
    assert max(debounced, key=lambda body: body["uses"]["debounce"]["turn"])["data"]["key"] == "new"


def test_a_producer_behind_a_long_backlog_sends_only_the_oldest_part(Session, url, site):
    site.provision("line.fifo")
    keys = [str(n) for n in range(ROWS_AT_ONCE + 3)]
    with left_behind(), Session.begin():
        dispatch_many((Scripted(key=key) for key in keys[:-2]), queue="line.fifo")
    for key, left in ((keys[-2], 2), (keys[-1], 0)):
        with Session.begin():
            Scripted(key=key).dispatch(queue="line.fifo")
        assert waiting(url) == left
    assert queued(site.sqs, "line.fifo") == keys


@on_both
def test_a_relay_does_not_send_a_row_that_its_producer_is_sending(orm, url, app, monkeypatch):
    monkeypatch.setattr("sqsjobs.contrib.outbox.sender.LOCK_WAIT_SECONDS", 0.1)
    rows_during_the_send = []

    def relay_meanwhile(event):
        events.off(listener)
        clock.offset += 31
        thread = threading.Thread(target=relay_module.send_left_behind, args=[lambda: False])
        thread.start()
        thread.join()
        rows_during_the_send.append(waiting(url))

    listener = events.on(events.JobQueued)(relay_meanwhile)
    with orm.atomic():
        Scripted().dispatch()
    assert (rows_during_the_send, queued(app.sqs), waiting(url)) == ([1], ["job"], 0)


def test_a_row_is_sent_with_its_options_by_a_process_that_lacks_its_class(orm, url, app):
    class Undeployed(Scripted):
        unique_for = 60

    app.set(SQSJOBS_STORE="memory")
    with left_behind(), orm.atomic():
        dispatch_many([Undeployed(key=url), Undeployed(key=url)])
    del registry._classes[registry.name_of(Undeployed)]
    assert (relay_once(), queued(app.sqs)) == (2, [url])


@pytest.mark.parametrize(
    "elsewhere", [{"endpoint_url": "http://127.0.0.1:9"}, {"prefix": "staging-"}]
)
def test_a_row_is_sent_only_on_its_own_endpoint(orm, url, app, elsewhere, caplog):
    app.provision("line.fifo")
    settings.configure(**elsewhere)
    with left_behind(), orm.atomic():
        Scripted(key="theirs").dispatch(queue="line.fifo")
    settings.configure(**dict.fromkeys(elsewhere))
    with orm.atomic():
        Scripted(key="ours").dispatch(queue="line.fifo")
    assert relay_once() + relay_once() == 0
    assert (queued(app.sqs, "line.fifo"), waiting(url)) == (["ours"], 1)
    assert caplog.text.count("Only a process there sends them") == 1


def test_dev_sends_no_row_that_may_be_a_real_job(Session, url, mapped_site):
    payload = '{"job": "tests.support.app.Scripted", "data": {}}'
    sql(
        url, f"INSERT INTO sqsjobs_outbox (queue, job, payload) VALUES ('default', '', '{payload}')"
    )
    dev = mapped_site.start("dev", "--port", 0)
    mapped_site.until(lambda: "Only a process there sends them" in dev.output, 90)
    dev.stop()
    assert waiting(url) == 1


def test_a_worker_that_cannot_reach_the_database_logs_once_and_goes_on(site, tmp_path):
    (tmp_path / "hurried.py").write_text(
        "from sqsjobs.contrib.outbox import relay\n"
        "relay.LOOK_EVERY_SECONDS = 0.01\n"
        "from sqsjobs.contrib.sqlalchemy import watch\n"
        "import sqlalchemy\n"
        "watch(sqlalchemy.create_engine('sqlite:///no/such/folder.db'))\n"
    )
    site.set(SQSJOBS_APP="tests.support.app,hurried")
    worker = site.work()
    site.until(lambda: "cannot be read" in worker.output)
    Scripted().dispatch()
    site.noted("done")
    assert (worker.stop(), worker.output.count("cannot be read")) == (0, 1)


def test_a_periodic_task_that_hangs_or_raises_holds_up_no_other(monkeypatch, caplog):
    monkeypatch.setattr(tasks, "_tasks", {})
    unblocked = threading.Event()
    finished = []
    tasks.register(tasks.Task("hangs", 1, lambda _: finished.append(unblocked.wait(30))))
    tasks.register(tasks.Task("raises", 1, lambda _: 1 / 0))
    tasks.register(tasks.Task("works", 1, lambda _: finished.append("works")))
    tasks.run_each_once(seconds=0.2)
    assert finished == ["works"]
    assert "'raises' failed" in caplog.text
    unblocked.set()


def test_rows_follow_the_transaction_and_keep_what_dispatch_was_told(orm, url, app):
    app.provision("line.fifo")
    app.set(SQSJOBS_KEYS="A" * 43 + "=")
    with rolled_back(orm.atomic()):
        Scripted(key="rolled back").dispatch()
    with left_behind(), orm.atomic():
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
    with left_behind(), orm.atomic():
        Scripted().dispatch()
    app.until(lambda: "stay in the outbox" in relay.output, 90)
    assert drop_connections(url)
    app.until(lambda: "cannot be read" in relay.output, 90)
    app.sqs.configure(down=False)
    app.until(lambda: waiting(url) == 0)
    assert queued(app.sqs) == ["job"]
    assert relay.stop() == 0


def test_rows_that_cannot_be_sent_stay_and_hold_up_only_their_fifo_group(orm, url, app):
    app.provision("line.fifo")
    with left_behind(), orm.atomic():
        dispatch_many((Scripted() for _ in range(450)), queue="nowhere")
        once.Once().dispatch(queue="line.fifo", group="a")  # It needs a store, and there is none.
        Scripted(key="behind it").dispatch(queue="line.fifo", group="a")
        Scripted(key="another group").dispatch(queue="line.fifo", group="b")
    sql(url, "INSERT INTO sqsjobs_outbox (queue, job, payload) VALUES ('default', '', '{')")
    with left_behind(), orm.atomic():
        Scripted(key="last").dispatch()
    done = app.run("relay", "--once", check=False)
    assert done.returncode == 1 and "nowhere does not exist" in done.stderr
    assert queued(app.sqs) + queued(app.sqs, "line.fifo") == ["last", "another group"]
    assert waiting(url) == 453


@on_both
def test_a_burst_holds_up_only_the_jobs_whose_order_counts(orm, url, app):
    app.provision("line.fifo")
    app.set(SQSJOBS_STORE="memory", SQSJOBS_APP=f"{os.environ['SQSJOBS_APP']},{once.__name__}")
    with left_behind(), orm.atomic():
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
    with left_behind(), orm.atomic():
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
def test_an_async_sessions_rows_are_sent_by_the_commit_or_the_relay(
    url, mapped_site, watch_in_test
):
    mapped_site.set(TEST_ASYNC=1)
    Async = watch_in_test(async_sessionmaker(mapped.async_engine(url, poolclass=sa.NullPool)))

    async def request():
        async with Async.begin() as session:
            session.add(show := mapped.Show(title="async"))
            await session.flush()
            await mapped.AsyncPublish(show=show).adispatch()

    asyncio.run(request())
    assert (mapped_site.sqs.size(), waiting(url)) == (1, 0)
    with left_behind():
        asyncio.run(request())
    assert mapped_site.json("relay", "--once")["relayed"] == 1
    mapped_site.run("work", "--stop-when-empty", "--processes", 1)
    assert sql(url, "SELECT title FROM shows") == [("async!",)] * 2


@on_postgres
def test_each_row_is_written_once_however_the_savepoints_end(Session, url, mapped_site):
    sa.event.listen(Session, "after_flush", lambda *_: Scripted(key="listener").dispatch())
    with left_behind(), Session.begin() as session:
        Scripted(key="first").dispatch()
        with rolled_back(session.begin_nested()), session.begin_nested():
            Scripted(key="rolled back").dispatch()
        session.begin_nested()  # still open at the commit
        Scripted(key="open").dispatch()
        session.add(mapped.Show())
    assert (mapped_site.sqs.size(), waiting(url)) == (0, 3)
    relay_once()
    assert queued(mapped_site.sqs) == ["first", "open", "listener"]


def test_outside_a_transaction_and_under_the_fake_no_row_is_written(orm, url, app, request):
    assert Scripted().dispatch().status == "queued"
    jobs = request.getfixturevalue("jobs")
    with orm.atomic():
        Scripted(key="caught").dispatch()
    assert (caught(jobs), waiting(url)) == (["caught"], 0)


def test_a_dispatch_may_name_its_connection_and_no_password_is_stored(orm, url, app, empty):
    elsewhere = empty("postgres").replace("@", ":hunter2@")
    connections.get(elsewhere).provision("default")
    with orm.atomic():
        Scripted().dispatch(connection=elsewhere)
    with left_behind(), orm.atomic():
        Scripted().dispatch(connection=elsewhere)
    assert "hunter2" in elsewhere
    assert "hunter2" not in str(sql(url, "SELECT * FROM sqsjobs_outbox"))
    assert relay_once() == 0
    settings.configure(connection=elsewhere)
    assert relay_once() == 1
    assert (connections.get().describe("default").visible, app.sqs.size()) == (2, 0)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgres://app:a/b?c#d@db:5432/shop", "postgresql://db:5432/shop"),
        ("postgresql+psycopg://db/shop?password=a@b&sslmode=require", "postgresql://db/shop"),
        ("postgresql:///shop?host=/run/pg&sslpassword=secret", "postgresql:///shop?host=/run/pg"),
        ("rediss://:secret@cache:6380/2", "rediss://cache:6380/2"),
    ],
)
def test_an_endpoint_holds_no_secret(given, shown):
    assert without_secrets(given) == shown


@on_both
def test_a_missing_table_makes_the_dispatch_raise_and_name_the_fix(orm, url, app):
    sql(url, "DROP TABLE sqsjobs_outbox")
    with orm.atomic():
        job = orm.job_for_new_row("kept")
        with pytest.raises(ConfigurationError, match=r"migrate.*SQSJOBS_OUTBOX=false"):
            job.dispatch()
    assert sql(url, f"SELECT title FROM {orm.table}") == [("kept",)]
    assert "migrate" in app.run("relay", check=False).stderr


def test_provision_creates_the_table_that_an_async_dispatch_has_missed(url, site, watch_in_test):
    Async = watch_in_test(async_sessionmaker(mapped.async_engine(url, poolclass=sa.NullPool)))

    async def request():
        async with Async.begin():
            try:
                return (await Scripted().adispatch()).status
            except ConfigurationError as error:
                return str(error)

    assert "sqsjobs provision" in asyncio.run(request())
    assert ("table", "sqsjobs_outbox", True) in provision(["default"])
    assert ("table", "sqsjobs_outbox", False) in provision(["default"])
    assert (asyncio.run(request()), queued(site.sqs)) == ("deferred", ["job"])


def test_a_session_with_several_binds_writes_the_row_where_it_wrote(
    engine, url, empty, site, watch_in_test
):
    unused = mapped.sync_engine(empty("sqlite"))
    Session = watch_in_test(sessionmaker(binds={mapped.Airing: unused, mapped.Show: engine}))
    with left_behind(), Session.begin() as session:
        session.add(mapped.Show())
        Scripted().dispatch()
    assert (waiting(url), relay_once(), queued(site.sqs)) == (1, 1, ["job"])


def test_with_several_django_databases_a_row_survives_only_if_all_commit(django_db, site):
    with transaction.atomic("other"), pytest.raises(ConfigurationError, match="--database other"):
        Scripted().dispatch()
    call_command("migrate", "sqsjobs", database="other", verbosity=0)
    with left_behind():
        with transaction.atomic("other"):
            Scripted(key="other").dispatch()
        with transaction.atomic("other"), transaction.atomic():
            Scripted(key="both").dispatch()
            with rolled_back(transaction.atomic("other")):
                Scripted(key="savepoint").dispatch()
        with rolled_back(transaction.atomic("other")), transaction.atomic():
            Scripted(key="outer rolled back").dispatch()
        with transaction.atomic("other"), rolled_back(transaction.atomic()):
            Scripted(key="inner rolled back").dispatch()
    relay_once()
    assert queued(site.sqs) == ["other", "both"]


def test_every_django_database_with_an_open_transaction_needs_the_table(django_db, site):
    with (
        transaction.atomic("other"),
        transaction.atomic(),
        pytest.raises(ConfigurationError, match="--database other"),
    ):
        Scripted().dispatch()
    assert (queued(site.sqs), waiting(django_db)) == ([], 0)


def test_a_router_that_keeps_the_table_out_makes_the_dispatch_raise_and_name_the_fix(
    django_db, site
):
    class Router:
        def allow_migrate(self, db, app_label, **hints):
            return db == "default"

    with override_settings(DATABASE_ROUTERS=[Router()]):
        call_command("migrate", database="other", verbosity=0)
        fix = r"router.*'other'.*allow_migrate.*zero --fake.*SQSJOBS_OUTBOX=false"
        with transaction.atomic("other"), pytest.raises(ConfigurationError, match=fix):
            Scripted(key="refused").dispatch()
        settings.configure(outbox=False)
        with transaction.atomic("other"):
            assert Scripted(key="outbox off").dispatch().status == "deferred"

    settings.configure(outbox=True)
    call_command("migrate", "sqsjobs", "zero", fake=True, database="other", verbosity=0)
    call_command("migrate", database="other", verbosity=0)
    with left_behind(), transaction.atomic("other"):
        Scripted(key="mended").dispatch()
    assert (relay_once(), queued(site.sqs)) == (1, ["outbox off", "mended"])


def test_an_app_without_an_outbox_is_told_so(site):
    assert "has no outbox" in site.run("relay", check=False).stderr
