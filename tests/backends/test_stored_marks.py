"""The marks that an earlier version left on queues are still read."""

import json
import sqlite3
from contextlib import closing

from sqsjobs import connections
from tests.backends.servers import redis_client
from tests.support.site import ROOT

SAMPLE = json.loads((ROOT / "tests/formats/operations/marks-v1.json").read_text())
MARKS = {"bulk": ["billing", "shop"], "mail": []}


def test_on_sqs(site):
    for queue, tags in SAMPLE["sqs"].items():
        site.sqs.call("CreateQueue", QueueName=queue, tags=tags)
    assert connections.get().marks(":default").items() >= MARKS.items()


def test_on_redis(empty):
    url = empty("redis")
    for key, fields in SAMPLE["redis"].items():
        redis_client(url).hset(key, mapping=fields)
    assert connections.get(url).marks(":default") == MARKS


def test_on_a_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as database:
        database.executescript(";".join(SAMPLE["sql"]))
    assert connections.get(f"sqlite:///{tmp_path}/jobs.db").marks(":default") == MARKS
