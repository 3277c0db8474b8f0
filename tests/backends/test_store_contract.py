"""What every store must do."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sqsjobs._util import clock
from sqsjobs.errors import PayloadError
from sqsjobs.stores import base

A, B = ("partition", "a"), ("other", "b")


def test_json_comes_back_as_it_was_written(store):
    value = {"text": "é😀\u0000", "numbers": [1, 2.5, 2**60], "nothing": None, "no": False}
    assert store.get(A) is None
    store.put(A, value, 60)
    assert store.read(A) == value
    store.put(A, None, 0)
    assert store.get(A) is None
    assert store.provision() is False


def test_a_write_needs_the_version_that_it_expects(store):
    assert store.commit(A, 1, 60, expect=None)
    assert not store.commit(A, 2, 60, expect=None)
    version = store.get(A).version
    assert store.commit(A, 3, 60, expect=version)
    assert not store.commit(A, 4, 60, expect=version)
    assert not store.commit(A, None, 60, expect=version)
    assert store.read(A) == 3


def test_an_expired_record_is_as_good_as_absent(store):
    store.put(A, "old", 60)
    version = store.get(A).version
    clock.offset += 61
    assert store.get(A) is None
    assert list(store.scan("partition")) == []
    assert not store.commit(A, "new", 60, version)
    assert store.commit(A, "new", 60, None)


def test_a_scan_gives_one_partition_in_order_of_name(store):
    for name in ("b", "a:2", "B", "a:10"):
        store.put(("partition", name), name, 60)
    store.put(("partition2", "x"), "elsewhere", 60)
    found = [(name, record.value) for name, record in store.scan("partition")]
    assert found == [(name, name) for name in ("B", "a:10", "a:2", "b")]


def test_a_scan_takes_a_range_a_limit_and_a_direction(store, monkeypatch):
    monkeypatch.setattr(base, "RECORDS_PER_PAGE", 3)
    store.put_many({("partition", name): name for name in "acegikmé"}, 600)
    store.put_many({("partition", name): "expired" for name in "0123bdxyzü"}, 10)
    clock.offset += 11

    def names(**options):
        return "".join(name for name, _ in store.scan("partition", **options))

    assert names() == "acegikmé"
    assert names(reverse=True) == "émkigeca"
    assert names(start="e") == names(start="d") == "egikmé"
    assert names(end="e") == "ac"
    assert names(start="c", end="k") == "cegi"
    assert names(start="c", end="k", reverse=True) == "igec"
    assert names(limit=2) == "ac"
    assert names(limit=5, reverse=True) == "émkig"
    assert names(end="k", limit=1, reverse=True) == "i"
    assert names(limit=0) == names(end="") == names(start="k", end="c") == ""


def test_many_records_are_written_read_and_deleted_together(store):
    values = {(f"partition-{number % 3}", str(number)): [number] for number in range(130)}
    store.put_many(values, 60)
    found = store.get_many([*values, *values, A])
    assert {key: record.value for key, record in found.items()} == values

    kept, deleted = list(values)[:2]
    assert store.commit(kept, "changed", 60, found[kept].version)
    store.put_many({deleted: None, A: 0}, 600)
    assert store.get_many([kept, deleted]).keys() == {kept}
    clock.offset += 61
    assert store.get_many([*values, A]) == {A: store.get(A)}
    assert store.get_many([]) == {}


def test_a_delete_may_expect_a_version(store):
    store.put(A, 1, 60)
    record = store.get(A)
    refused = store.delete(A, expect="another version")
    assert not refused and refused.current == record
    assert store.delete(A, expect=record.version)
    assert store.delete(A)
    assert list(store.scan("partition")) == []


def test_a_failed_write_returns_the_record_only_while_it_lives(store):
    store.put(A, {"n": 1}, 60)
    record = store.get(A)
    assert store.commit(A, 2, 60, None).current == record
    assert store.commit(A, 2, 60, "another version").current == record
    clock.offset += 61
    assert store.commit(A, 2, 60, record.version) == base.CommitResult(False, None)
    assert store.commit(B, 2, 60, record.version) == base.CommitResult(False, None)


def test_an_update_that_loses_one_race_does_not_read_again(store, monkeypatch):
    def add_one(count):
        if count is None:
            store.put(A, 10, 60)
        return (count or 0) + 1

    reads = []
    get = store.get
    monkeypatch.setattr(store, "get", lambda key: reads.append(key) or get(key))
    assert store.update(A, add_one, 60) == 11
    assert reads == [A]


def test_a_value_that_is_too_large_is_refused(store):
    store.put(A, "x" * (base.MAX_VALUE_BYTES - 2), 60)
    with pytest.raises(PayloadError, match="400,000"):
        store.put(A, "x" * base.MAX_VALUE_BYTES, 60)


def test_racing_updates_all_count_and_one_claim_wins(store):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: store.update(A, lambda n: (n or 0) + 1, 60), range(30)))
        claims = list(pool.map(lambda _: store.claim(B, 60), range(12)))
    assert store.read(A) == 30
    assert claims.count(True) == 1
