from collections import Counter
from uuid import uuid4

import pytest

from sqsjobs import settings, stores, testing
from sqsjobs.scheduler import table
from tests.backends.servers import KINDS, empty, started  # noqa: F401


@pytest.fixture(autouse=True)
def own_ledger_and_schedule(monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    monkeypatch.setattr(table, "_entries", {})


@pytest.fixture(params=["memory", "dynamodb", *KINDS])
def jobs_on_each_store(request):
    """The fake's queues, with a real store."""
    with testing.fake() as jobs:
        if request.param == "dynamodb":
            url = request.getfixturevalue("moto_url")
            settings.configure(store=f"store-{uuid4()}", endpoint_url=url)
        elif request.param != "memory":
            settings.configure(store=request.getfixturevalue("empty")(request.param))
        if request.param != "memory":
            stores.stand_in = None
            stores.get("A test").provision()
        yield jobs


@pytest.fixture
def sessions():
    """A watched SQLAlchemy sessionmaker."""
    from sqlalchemy import create_engine, orm

    from sqsjobs.contrib.sqlalchemy import unwatch, watch

    factory = orm.sessionmaker(create_engine("sqlite://"))
    watch(factory)
    yield factory
    unwatch(factory)


@pytest.fixture
def app_site(stored_site):
    stored_site.set(SQSJOBS_APP="tests.workflows.app")
    stored_site.provision("mail")
    return stored_site


@pytest.fixture
def requests(jobs, monkeypatch):
    """The store's calls by kind, and under each key the writes to it."""
    counts, store = Counter(), stores.stand_in

    def counted(name, call):
        def count(key, *rest):
            counts[name] += 1
            if name == "commit":
                counts[key] += 1
            return call(key, *rest)

        return count

    for name in ("get", "scan", "commit"):
        monkeypatch.setattr(store, name, counted(name, getattr(store, name)))
    return counts
