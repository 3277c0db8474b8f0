"""The real worker and the commands, on SQLite, PostgreSQL and Redis."""

import json

import pytest
from click.testing import CliRunner

from sqsjobs import connections, dispatch_many, stores
from sqsjobs.cli import cli
from sqsjobs.errors import ConfigurationError, QueueNotFound, Unavailable
from tests.backends.servers import KINDS, drop_connections, redis_client, sql
from tests.support.app import Eager, Scripted
from tests.support.site import free_port

databases = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
with_a_server = pytest.mark.parametrize("url", ["postgres", "redis"], indirect=True)


@pytest.fixture(params=KINDS)
def url(request, site, empty):
    url = empty(request.param)
    site.set(SQSJOBS_CONNECTION=url, SQSJOBS_STORE="")
    site.provision("default")
    site.sqs.reset()
    yield url
    assert site.sqs.stats()["calls"] == {}


def command(*words):
    """In this process, which is quicker."""
    done = CliRunner().invoke(cli, [*words, "--queue", "default"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def counts(queue="default"):
    info = connections.get().describe(queue)
    return info.visible, info.in_flight, info.delayed


def test_jobs_run_retry_fail_and_are_listed_retried_and_forgotten(site, url):
    Eager(key="flaky", runs=("raise", "ok")).dispatch()
    Scripted(key="later").dispatch(delay=3600)
    mended = Scripted(key="mended", runs=("raise", "ok")).dispatch().id
    hopeless = Scripted(key="hopeless", runs=("fail",)).dispatch().id
    worker = site.work()
    site.noted("failed", 2)
    assert site.noted("done", key="flaky") and site.notes(key="later") == []
    listed = {each["id"]: each["error"] for each in site.json("failed", "list")}
    assert listed == {mended: "ValueError: it broke", hopeless: "ManuallyFailed: gave up"}
    assert "it broke" in command("failed", "show", mended)
    command("failed", "retry", mended)
    site.noted("done", key="mended")
    command("failed", "forget", "--error", "gave up", "--yes")
    assert worker.stop() == 0
    [status] = json.loads(command("status", "--json"))
    assert [status[name] for name in ("waiting", "running", "delayed", "failed")] == [0, 0, 1, 0]


def test_a_killed_workers_job_comes_back_with_its_checkpoint_and_its_try(site, url):
    Scripted(runs=("save page-7;recall;sleep 60", "recall")).dispatch()
    worker = site.work("--lease", 2)
    site.noted("checkpoint")
    worker.kill()
    site.work()
    site.noted("done")
    assert [each.value for each in site.notes("checkpoint")] == ["page-7"] * 2
    assert [each.attempts for each in site.notes("start")] == [1, 1]


@with_a_server
def test_a_worker_survives_the_server_dropping_its_connections(site, url):
    dispatch_many(Eager(key=str(n), runs=("sleep 0.01",)) for n in range(300))
    worker = site.work("--concurrency", 2, "--lease", 5)
    for done in (20, 100, 200, 300):
        site.noted("done", done, timeout=60)
        assert drop_connections(url)
    Eager(key="after", runs=("raise", "ok")).dispatch()
    site.noted("done", key="after")
    site.until(lambda: counts() == (0, 0, 0))
    assert len({each.key for each in site.notes("done")}) == 301
    assert worker.stop() == 0


def test_a_message_that_is_never_settled_is_moved_to_the_failed_jobs(site, url):
    receipt, connection = Scripted().dispatch(), connections.get()
    taken = [connection.receive("default", limit=1, wait=0, lease=0) for _ in range(11)]
    assert list(map(len, taken)) == [1] * 10 + [0]
    assert [(each["id"], each["error"][:8]) for each in site.json("failed", "list")] == [
        (receipt.id, "Redriven")
    ]


def test_fifo_is_refused_and_prefixes_keep_apps_apart(site, url):
    with pytest.raises(ConfigurationError, match="only SQS"):
        Scripted().dispatch(queue="line.fifo")
    Scripted().dispatch()
    stores.get("A test").put(("folder", "name"), 1, 60)
    site.set(SQSJOBS_PREFIX="other-")
    assert counts() == (0, 0, 0)
    assert stores.get("A test").read(("folder", "name")) is None


@databases
def test_a_person_can_read_the_tables(site, url):
    failed = Scripted(runs=("raise",)).dispatch()
    site.run("work", "--once")
    waiting = Scripted().dispatch(queue="mail")
    name = "tests.support.app.Scripted"
    assert sql(url, "SELECT job_id, queue, job FROM jobs") == [(waiting.id, "mail", name)]
    [row] = sql(url, "SELECT job_id, queue, job, error, traceback FROM failed_jobs")
    assert row[:4] == (failed.id, "default", name, "ValueError: it broke")
    assert "in handle" in row[4]


@databases
def test_missing_tables_and_the_apps_own_are_named(site, url):
    sql(url, "DROP TABLE jobs")
    with pytest.raises(QueueNotFound, match="sqsjobs provision"):
        Scripted().dispatch()
    sql(url, "CREATE TABLE jobs (title text)")
    with pytest.raises(ConfigurationError, match="another table named jobs"):
        site.provision("default")


@pytest.mark.parametrize("url", ["redis"], indirect=True)
def test_a_redis_that_evicts_is_refused(site, url, request):
    client = redis_client(url)
    request.addfinalizer(
        lambda: client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    )
    client.config_set("maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
    assert connections.get().provision("default") is False  # a queue's keys have no expiry
    with pytest.raises(ConfigurationError, match="noeviction"):
        stores.get("A test").provision()
    client.config_set("maxmemory-policy", "allkeys-lru")
    assert "noeviction" in site.run("work", "--once", check=False).stderr


def test_redis_can_be_the_store_for_sqs(site, empty):
    site.set(SQSJOBS_STORE=(url := empty("redis")))
    Scripted(runs=("save page-7;gate gate",)).dispatch()
    site.work()
    site.until(lambda: redis_client(url).keys("sqsjobs:store::checkpoint:*"))
    (site.folder / "gate").touch()
    site.drained()
    assert not redis_client(url).keys("sqsjobs:store::checkpoint:*")


@pytest.mark.parametrize("scheme", ["postgresql", "POSTGRES", "redis"])
def test_a_server_that_is_down_is_named_without_its_password(scheme):
    with pytest.raises(Unavailable) as raised:
        Scripted().dispatch(connection=f" {scheme}://app:hunter2@127.0.0.1:{free_port()}/0 ")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("sqlite://jobs.db", "must name a file"),
        ("sqlite:///:memory:", "must name a file"),
        ("mysql://127.0.0.1/jobs", "no back end"),
        ("postgresql://app:hun@ter2@127.0.0.1/jobs", "%40"),
        ("redis://:hun/ter2@127.0.0.1", "percent-encoded"),
    ],
)
def test_a_wrong_url_is_refused_with_the_way_to_write_it(text, advice):
    with pytest.raises(ConfigurationError, match=advice) as raised:
        connections.get(text)
    assert "ter2" not in str(raised.value)
