"""Unique jobs in `dispatch_many`, whose locks are taken side by side."""

import threading

import pytest

from sqsjobs import DispatchError, dispatch_many, stores
from sqsjobs.errors import StoreUnavailable
from tests.support.app import Scripted


class First(Scripted):
    unique_for = 60

    def unique_key(self):
        return self.key


@pytest.fixture
def store(site):
    site.set(SQSJOBS_STORE="memory")
    return stores.get("A test")


def test_keys_go_side_by_side_and_the_first_of_each_wins(site, store, monkeypatch):
    together, get = threading.Barrier(4, timeout=20), store.get
    monkeypatch.setattr(store, "get", lambda key: (together.wait(), get(key))[1])
    jobs = [First(key=f"{site.folder}{n % 4}", padding=str(n)) for n in range(20)]
    assert dispatch_many(jobs) == (4, 0, 16)
    assert sorted(body["data"]["padding"] for body in site.sqs.bodies()) == list("0123")


def test_no_job_overtakes_one_whose_lock_could_not_be_taken(site, store, monkeypatch):
    def down(key):
        raise StoreUnavailable("The store is down.")

    site.provision("a.fifo")
    monkeypatch.setattr(store, "get", down)
    jobs = [Scripted(key="before"), First(key="refused"), Scripted(key="behind")]
    with pytest.raises(DispatchError, match="The store is down") as caught:
        dispatch_many(jobs, queue="a.fifo")
    assert caught.value.jobs == jobs[1:]
    assert [body["data"]["key"] for body in site.sqs.bodies("a.fifo")] == ["before"]
