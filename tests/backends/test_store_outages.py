"""A store that refuses or hangs."""

import os
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress
from uuid import uuid4

import pytest

from sqsjobs import errors, settings, stores
from sqsjobs._util import job_timer
from sqsjobs.errors import StoreDenied, StoreError, StoreMissing, StoreUnavailable
from sqsjobs.stores import guard
from sqsjobs.stores.dynamodb import DynamoDbStore
from sqsjobs.stores.memory import MemoryStore
from tests.backends.servers import redis_client, sql
from tests.support import servers
from tests.support.standin import until

KEY = ("partition", "name")

CALLS = [
    lambda store: store.get(KEY),
    lambda store: store.get_many([KEY]),
    lambda store: list(store.scan("partition")),
    lambda store: store.put(KEY, 1, 60),
    lambda store: store.put_many({KEY: 1}, 60),
    lambda store: store.delete(KEY),
    lambda store: store.claim(KEY, 60),
    lambda store: store.provision(),
]


class HookedStore(MemoryStore):
    """Calls a function at the start of each request to the back end."""

    can_hang = True

    def __init__(self, hook):
        super().__init__()
        self.hook = hook

    def _get(self, key):
        self.hook()
        return super()._get(key)

    def _scan(self, wanted):
        self.hook()
        yield from super()._scan(wanted)

    def _commit(self, write, expect):
        self.hook()
        return super()._commit(write, expect)

    def _provision(self):
        self.hook()
        return False


class FakeTimeBreaker:
    """A circuit breaker whose clock, probe results and background thread belong to the test."""

    def __init__(self, probe_results):
        self.time = 100.0
        self.threads = []
        self.open_during_pauses = []
        self.breaker = guard.CircuitBreaker(
            iter(probe_results).__next__, lambda: self.time, self.sleep, self.threads.append
        )

    def sleep(self, seconds):
        self.time += seconds + guard.TIME_LIMIT_S
        self.open_during_pauses.append(self.is_open())

    def fail_with(self, error, meanwhile=lambda: None):
        def request():
            meanwhile()
            raise error

        with pytest.raises(error):
            self.breaker.call(request)

    def is_open(self):
        requests = []
        with suppress(StoreUnavailable):
            self.breaker.call(lambda: requests.append(1))
        return not requests


def test_the_breaker_stays_open_until_a_probe_is_answered():
    fake = FakeTimeBreaker([False] * 20 + [True])
    fake.fail_with(guard.StoreTimeout)
    assert fake.is_open()
    fake.threads.pop()()
    assert fake.open_during_pauses == [True] * 20
    assert not fake.is_open()


def test_one_lost_request_opens_the_breaker_for_one_probe_and_it_can_open_again():
    fake = FakeTimeBreaker([True, True])
    for _ in range(2):
        fake.fail_with(guard.StoreTimeout)
        assert fake.is_open()
        fake.threads.pop()()
        assert not fake.is_open()
    assert fake.time == 100


def test_requests_that_time_out_together_start_one_probe_and_log_once(caplog):
    fake = FakeTimeBreaker([])
    fake.fail_with(guard.StoreTimeout, meanwhile=lambda: fake.fail_with(guard.StoreTimeout))
    assert len(fake.threads) == caplog.text.count("not answering") == 1


def test_an_error_that_comes_in_time_does_not_open_the_breaker():
    fake = FakeTimeBreaker([])
    fake.fail_with(StoreUnavailable)
    assert not fake.is_open() and not fake.threads


def test_a_process_that_was_suspended_for_long_tries_the_store_again():
    fake = FakeTimeBreaker([])
    fake.fail_with(guard.StoreTimeout)
    fake.time += 60
    assert not fake.is_open()


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (errors.Unavailable, StoreUnavailable),
        (errors.AccessDenied, StoreDenied),
        (errors.ServiceError, StoreError),
        (OSError, StoreError),
        (StoreMissing, StoreMissing),
    ],
)
def test_every_call_raises_a_store_error(raised, expected):
    def refuse():
        raise raised("No.")

    for call in CALLS:
        with pytest.raises(expected) as caught:
            call(HookedStore(refuse))
        assert caught.type is expected


def test_every_call_pauses_the_jobs_timer():
    pauses = []
    pauses_during_requests = []

    @contextmanager
    def pause():
        pauses.append(1)
        yield
        pauses.pop()

    token = job_timer.pause_function.set(pause)
    try:
        for call in CALLS:
            call(HookedStore(lambda: pauses_during_requests.append(len(pauses))))
    finally:
        job_timer.pause_function.reset(token)
    assert set(pauses_during_requests) == {1} and not pauses


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(guard, "TIME_LIMIT_S", 0.5)


def assert_hang_is_noticed_once(store):
    started = time.monotonic()
    with pytest.raises(StoreUnavailable, match="did not answer"):
        store.put(KEY, "late", 60)
    for _ in range(100):
        with pytest.raises(StoreUnavailable, match="stopped answering"):
            store.read(KEY)
    assert time.monotonic() - started < guard.TIME_LIMIT_S + 1.5


def answers(store):
    with suppress(StoreUnavailable):
        store.read(KEY)
        return True
    return False


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def open_store(location):
    settings.configure(store=location)
    return stores.get("A test")


def test_a_frozen_redis_is_noticed_once_and_used_again_when_it_thaws(empty):
    url = empty("redis")
    store = open_store(url)
    store.put(KEY, "before", 60)
    with frozen(redis_client(url).info()["process_id"]):
        assert_hang_is_noticed_once(store)
    until(lambda: answers(store))


def test_one_frozen_postgres_connection_fails_one_write_which_is_never_made(empty, short_limit):
    url = empty("postgres")
    store = open_store(url)
    store.provision()
    store.put(KEY, "before", 60)
    others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
    ours = f"{others} AND datname = current_database()"
    [(pid,)] = sql(url, f"SELECT pid FROM pg_stat_activity WHERE {ours}")
    with frozen(pid):
        with pytest.raises(StoreUnavailable, match="did not answer"):
            store.put(KEY, "late", 60)
        until(lambda: answers(store))
        store.put(KEY, "newer", 60)
    until(lambda: not store_threads())
    assert store.read(KEY) == "newer"


def store_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("sqsjobs-store")]


def test_a_dynamodb_that_never_answers_is_noticed_once_and_the_write_is_not_repeated(short_limit):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        settings.configure(endpoint_url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        store = open_store(f"store-{uuid4()}")
        store._load_client()
        assert_hang_is_noticed_once(store)

        # Dropping the write's connection is what would make boto3 send it again.
        requests = []
        listener.settimeout(0.05)

        def drop_a_connection():
            with suppress(TimeoutError), listener.accept()[0] as connection:
                requests.append(connection.recv(65536))
            return not [thread for thread in waiting if thread.is_alive()]

        waiting = [thread for thread in store_threads() if thread.name.endswith("request")]
        until(drop_a_connection)
        assert sum(b"PutItem" in request for request in requests) == 1
        store._get = lambda key: None  # This ends the probes before the next test.
        until(lambda: answers(store))


def test_a_redis_that_cannot_save_is_unavailable():
    reason = servers.missing("redis")
    if reason:
        pytest.skip(reason)
    with servers.redis() as url:
        client = redis_client(url)
        data = client.config_get("dir")["dir"]
        os.mkdir(f"{data}/dump.rdb")  # A snapshot cannot replace a directory.
        client.config_set("save", "3600 1")
        client.bgsave()
        until(lambda: client.info()["rdb_last_bgsave_status"] == "err")
        with pytest.raises(StoreUnavailable, match="MISCONF"):
            open_store(url).put(KEY, 1, 60)


def test_dynamodb_is_asked_again_for_what_it_left_unprocessed(monkeypatch):
    sizes = []

    def process_one(action, RequestItems):
        requests = RequestItems["table"]
        sizes.append(len(requests))
        return {"UnprocessedItems": {"table": requests[1:]} if requests[1:] else {}}

    store = DynamoDbStore("table")
    monkeypatch.setattr(store, "_call", process_one)
    store.put_many({("partition", name): 1 for name in "abc"}, 60)
    assert sizes == [3, 2, 1]
    with pytest.raises(StoreUnavailable, match="throttling"):
        store.put_many({("partition", name): 1 for name in "abcdefg"}, 60)
