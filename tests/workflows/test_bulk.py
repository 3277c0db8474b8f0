"""Unique jobs in `dispatch_many`, whose locks are taken side by side."""

import threading
import time

import pytest

from sqsjobs import DispatchError, dispatch_many, stores
from sqsjobs.core import ids
from sqsjobs.errors import StoreUnavailable
from sqsjobs.stores import keys
from tests.support.app import Scripted
from tests.workflows.helpers import at_once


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


def test_no_job_overtakes_one_that_waits_for_a_dead_producers_lock(site, store):
    site.provision("a.fifo")
    jobs = [First(key=f"{site.folder}{name}", padding=name) for name in "abcbcd"]
    store.put(keys.unique_lock(ids.unique_key(jobs[1])), {"owner": "a dead producer"}, ttl=0.5)
    assert dispatch_many(jobs, queue="a.fifo") == (4, 0, 2)
    assert [body["data"]["padding"] for body in site.sqs.bodies("a.fifo")] == list("abcd")


def test_producers_that_want_each_others_locks_queue_each_job_once(site, store, monkeypatch):
    commit = store.commit

    def slow_commit(*arguments):
        time.sleep(0.002)
        return commit(*arguments)

    monkeypatch.setattr(store, "commit", slow_commit)
    jobs = [First(key=f"{site.folder}{number}") for number in range(200)]
    orders = [jobs, jobs[::-1]]
    receipts = at_once(2, lambda: dispatch_many(orders.pop()))
    assert sum(receipt.queued for receipt in receipts) == site.sqs.size() == 200
