"""Typed records, and the list of keys."""

import json

import pytest

from sqsjobs import stores
from sqsjobs.errors import StoreError
from sqsjobs.operations import controls
from sqsjobs.stores import keys
from sqsjobs.stores.memory import MemoryStore
from sqsjobs.stores.records import StoredModel
from tests.support.app import Scripted
from tests.support.site import ROOT

KEY = ("partition", "name")


class Visits(StoredModel):
    count: int = 0


def test_an_update_keeps_unknown_keys_and_can_leave_or_delete_the_record():
    store = MemoryStore()
    store.put(KEY, {"newer": {"a": [1]}}, 60)
    before = store.get(KEY)
    Visits.update(store, KEY, lambda visits: visits, 60)
    assert store.get(KEY) == before

    assert Visits.update(store, KEY, lambda visits: visits.replace(count=1), 60).count == 1
    assert store.read(KEY) == {"count": 1, "newer": {"a": [1]}}

    assert Visits.update(store, KEY, lambda visits: None, 60) is None
    assert Visits.read(store, KEY) is None


def test_a_damaged_record_is_a_store_error_that_does_not_quote_it():
    with pytest.raises(StoreError, match=r"Visits record .* count") as caught:
        Visits.from_stored({"count": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_a_worker_runs_with_an_unknown_key_in_the_controls(stored_site):
    store = stores.get("A test")
    store.put(keys.CONTROLS, {"paused": [], "restarted_at": 0, "newer": 1}, 600)
    controls.pause("mail")
    assert store.read(keys.CONTROLS) == {"paused": ["mail"], "restarted_at": 0, "newer": 1}
    Scripted().dispatch()
    worker = stored_site.work()
    stored_site.noted("done")
    controls.restart()
    assert worker.wait() == 0 and "Traceback" not in worker.output


def test_the_controls_have_only_the_keys_that_the_first_release_accepts():
    assert controls.Controls().to_stored().keys() == {"paused", "restarted_at"}


def test_the_list_of_keys_covers_the_workflow_records_of_the_first_release():
    def kind(key):
        partition, name = key
        is_fixed_name = name in ("-", "header", "callbacks")
        return partition.split(":")[0], partition.count(":"), is_fixed_name and name

    listed = [
        keys.run_once("id", 0),
        keys.unique_lock("id"),
        keys.debounce("id"),
        keys.rate_limit("id"),
        keys.overlap_lock("id"),
        keys.exception_throttle("id"),
        keys.batch("id"),
        keys.batch_callbacks("id"),
        keys.batch_shard("id", 0, "name"),
        keys.batch_member("id"),
        keys.batch_id("id"),
        keys.batch_index_entry("id", 0),
        keys.schedule_entry("id"),
    ]
    sample = json.loads((ROOT / "tests/formats/workflows/0.1.json").read_text())
    assert {kind(record["key"]) for record in sample["records"]} <= set(map(kind, listed))
