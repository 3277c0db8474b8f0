"""A store that refuses or hangs makes jobs wait. It costs no try, no rerun and no timeout."""

import os
import shutil
import signal
import socket
from contextlib import contextmanager

import pytest

from sqsjobs import dispatch_many
from tests.backends.servers import redis_client
from tests.support import servers
from tests.support.app import Hasty, Limited, Scripted, Unique
from tests.support.standin import until


@pytest.fixture
def redis(site):
    """A Redis of this test's own, as the site's store."""
    if reason := servers.missing("redis"):
        pytest.skip(reason)
    with servers.redis() as url:
        site.set(SQSJOBS_STORE=url)
        yield redis_client(url)


@contextmanager
def frozen(redis):
    pid = redis.info()["process_id"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def unable_to_save(redis):
    """Redis answers each write with MISCONF, as when its disk is full."""
    folder = redis.config_get("dir")["dir"]
    shutil.rmtree(folder)
    redis.config_set("save", "3600 1")
    redis.bgsave()
    until(lambda: redis.info()["rdb_last_bgsave_status"] == "err")
    try:
        yield
    finally:
        redis.config_set("save", "")
        os.mkdir(folder)


@pytest.mark.parametrize("trouble", [frozen, unable_to_save])
def test_limited_jobs_wait_and_then_run_on_their_first_try(site, redis, start, trouble):
    dispatch_many(Limited(key=str(number)) for number in range(20))
    with trouble(redis):
        start()
        # If each job met the hang in turn, this would take a minute.
        site.until(lambda: site.sqs.count("deleted") >= 20, timeout=25)
        assert not site.notes("start")
    site.skip_delays_until(lambda: not site.sqs.size())
    assert [run.attempts for run in site.notes("start")] == [1] * 20
    assert site.failures() == []


def test_a_lock_that_cannot_be_freed_reruns_nothing_and_holds_no_slot(site, redis, start):
    Unique(key="one", runs=["gate gate"]).dispatch()
    Unique(key="two", runs=["gate gate"]).dispatch()
    start()
    site.noted("start")
    with frozen(redis):
        site.open_gate()
        Scripted(key="plain").dispatch()
        site.noted("done", key="plain", timeout=15)
        site.noted("done", key="two")
    site.skip_delays_until(lambda: not site.sqs.size())
    assert sorted(run.key for run in site.notes("start")) == ["one", "plain", "two"]
    assert Unique(key="one", runs=["gate gate"]).dispatch(), "Its lock was never freed."


def test_a_dynamodb_that_never_answers_does_not_use_up_a_jobs_timeout(site, start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        Hasty(runs=["recall;save one;save two;save three"]).dispatch()
        site.set(SQSJOBS_STORE="table", AWS_ENDPOINT_URL_DYNAMODB=endpoint)
        start()
        site.drained()
    assert len(site.notes("done")) == 1 and site.failures() == []
