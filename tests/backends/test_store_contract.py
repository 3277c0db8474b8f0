"""What every store must do."""

from concurrent.futures import ThreadPoolExecutor

from sqsjobs._util import clock

A, B = ("folder", "a"), ("other", "b")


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
    assert list(store.scan("folder")) == []
    assert not store.commit(A, "new", 60, version)
    assert store.commit(A, "new", 60, None)


def test_a_scan_gives_one_folder_in_order_of_name(store):
    for name in ("b", "a:2", "B", "a:10"):
        store.put(("folder", name), name, 60)
    store.put(("folder2", "x"), "elsewhere", 60)
    found = [(name, record.value) for name, record in store.scan("folder")]
    assert found == [(name, name) for name in ("B", "a:10", "a:2", "b")]


def test_racing_updates_all_count_and_one_claim_wins(store):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: store.update(A, lambda n: (n or 0) + 1, 60), range(30)))
        claims = list(pool.map(lambda _: store.claim(B, 60), range(12)))
    assert store.read(A) == 30
    assert claims.count(True) == 1
