"""What earlier releases stored is still read."""

import json
import sqlite3
from contextlib import closing
from datetime import date
from uuid import UUID

import pytest
from django.core.management import call_command

from sqsjobs import Job, Ref, connections, failed, settings, stores
from sqsjobs.core.message import codec
from tests.backends.servers import redis_client, sql
from tests.integrations.helpers import queued, relay_once
from tests.integrations.library.models import Book, Card, Loan
from tests.integrations.mapped import Airing, Show
from tests.support.site import ROOT

SAMPLES = ROOT / "tests/formats/integrations"


def restore(url, name):
    if name.endswith(".sql"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            database.executescript((SAMPLES / name).read_text())
        return
    client = redis_client(url)
    for key, kept in json.loads((SAMPLES / name).read_text()).items():
        client.hset(key, mapping=kept["hash"]) if "hash" in kept else client.zadd(key, kept["zset"])


@pytest.mark.parametrize(
    ("url", "name"), [("sqlite", "database-v1.sql"), ("redis", "redis-v1.json")], indirect=["url"]
)
def test_old_queues_failed_jobs_and_store_records_are_read(url, name):
    restore(url, name)
    settings.configure(connection=url)
    assert connections.get().provision("default") is False
    found = connections.get().receive("default", limit=10, wait=0, lease=30)
    assert {
        (json.loads(each.body)["data"]["key"], each.receives, each.group) for each in found
    } == {
        ("waiting", 2, "tenant-7"),
        ("fresh", 1, None),
    }
    assert [job.error for job in failed.find(queue="default")] == ["ValueError: it broke"]
    assert stores.get("A test").read(("a/folder", "name")) == {"n": 1}


def test_outbox_rows_from_0_1_are_sent(orm, url):
    site = orm.site()
    site.provision("line.fifo")
    restore(url, "outbox-v1.sql")
    site.run("relay", "--once")
    assert queued(site.sqs) + queued(site.sqs, "line.fifo") == ["plain", "in line"]


def test_outbox_rows_that_name_their_endpoint_are_sent_there(orm, url, site):
    site.set(SQSJOBS_STORE="memory")
    site.provision("line.fifo")
    restore(url, "outbox-v2.sql")
    assert relay_once() == 0
    sql(
        url,
        "UPDATE sqsjobs_outbox SET payload = "
        f"replace(payload, 'http://127.0.0.1:9', '{site.sqs.url}')",
    )
    assert relay_once() == 4
    assert sorted(queued(site.sqs)) == ["debounced", "plain", "unique"]
    assert queued(site.sqs, "line.fifo") == ["in line"]


def test_stored_ref_keys_load_and_are_written_the_same_way(django_db, Session, jobs):
    class Everything(Job):
        book: Ref[Book]
        elsewhere: Ref[Book]
        card: Ref[Card]
        loans: list[Ref[Loan]]
        show: Ref[Show]
        airing: Ref[Airing]

    data, day = json.loads((SAMPLES / "refs-v1.json").read_text()), date(2027, 1, 31)
    call_command("migrate", run_syncdb=True, verbosity=0, database="other")
    Book.objects.using("other").create(id=7, title="there")
    Loan.objects.create(book=Book.objects.create(id=7), day=day)
    Card.objects.create(id=data["card"])
    with Session.begin() as session:
        session.add_all([Show(id=7), Airing(channel=UUID(data["card"]), day=day)])
    job = codec.decode(Everything, data)
    assert (job.elsewhere.title, job.loans[0].day, job.airing.day) == ("there", day, day)
    assert codec.encode(job)[0] == data
