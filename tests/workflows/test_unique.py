"""Unique and debounced jobs: which dispatches are dropped, and when their locks are freed."""

import os
import subprocess
import sys
from itertools import repeat

import pytest
from click.testing import CliRunner

from sqsjobs import DispatchError, configure, dispatch_many, failed, stores
from sqsjobs.cli.queues import clear
from sqsjobs.connections.base import SendEntry
from sqsjobs.errors import ConfigurationError, DefinitionError, ServiceError, StoreMissing
from sqsjobs.middleware import Skip
from sqsjobs.stores import keys
from tests.support.site import ROOT
from tests.workflows.app import Last, Once
from tests.workflows.helpers import Fuse, Killed, at_once, mend, ran


def status(job, **routing):
    return job.dispatch(**routing).status


def refuse_sends(jobs, patch):
    patch.setattr(jobs.connection, "send", lambda *_: {0: ServiceError("Refused.")})


def test_one_of_fifty_threads_queues_it(jobs_on_each_store):
    assert sorted(at_once(50, lambda: status(Once()))) == ["duplicate"] * 49 + ["queued"]
    jobs_on_each_store.drain()
    assert (ran(), status(Once())) == (["work"], "queued")


def test_the_lock_lasts_through_retries_until_the_job_has_failed(jobs):
    class Twice(Once):
        tries, backoff = 2, 100

    job = Twice(bad=True)
    assert [status(job), status(job), status(Twice())] == ["queued", "duplicate", "queued"]
    jobs.drain()
    jobs.advance(100)
    assert status(job) == "duplicate"
    jobs.drain(raise_failures=False)
    assert status(job) == "queued"


def test_a_skipped_job_frees_it(jobs):
    class Skipped(Once):
        def middleware(self):
            return [Skip(True)]

    Skipped().dispatch()
    jobs.drain()
    assert (ran(), status(Skipped())) == ([], "queued")


def test_it_expires_and_an_older_job_does_not_free_a_newer_ones(jobs):
    Once().dispatch()
    jobs.advance(3590)
    assert status(Once()) == "duplicate"
    jobs.advance(11)
    assert status(Once(), delay=60) == "queued"
    jobs.drain()
    assert (ran(), status(Once())) == (["work"], "duplicate")


def test_a_retry_by_hand_and_a_sync_run_go_ahead_and_leave_the_lock_alone(jobs):
    job = Once(bad=True)
    job.dispatch()
    jobs.drain(raise_failures=False)
    job.dispatch(delay=60)
    mend()
    failed.retry(all=True)
    jobs.drain()
    job.dispatch_sync()
    assert (len(ran()), status(job)) == (3, "duplicate")


def test_a_failed_send_leaves_no_lock(jobs, monkeypatch):
    with monkeypatch.context() as patch:
        refuse_sends(jobs, patch)
        with pytest.raises(ServiceError):
            Once().dispatch()
        with pytest.raises(DispatchError):
            dispatch_many([Once()])
    assert status(Once()) == "queued"


def test_a_rollback_leaves_no_lock(jobs, sessions):
    with sessions() as session:
        session.begin()
        assert status(Once()) == "deferred"
        session.rollback()
    assert status(Once()) == "queued"


def test_a_payload_that_cannot_be_read_frees_it(jobs):
    Once().dispatch()
    (message,) = jobs.connection.receive("default", limit=1, wait=0, lease=9999)
    damaged = message.body.replace('"data"', '"packed":{"text":"?"},"was"')
    jobs.connection.send("default", [SendEntry(damaged)])
    jobs.drain(raise_failures=False)
    assert (len(jobs.failures), status(Once())) == (1, "queued")


def die_before_sending(jobs, monkeypatch, job):
    """Leave the job's lock unsent. It expires as soon as another dispatch has had to wait."""
    fuse = Fuse(jobs, monkeypatch, nth=2, after=False)
    with pytest.raises(Killed):
        job.dispatch()
    fuse.dead = False

    def pauses(*limits):
        yield 0
        jobs.advance(keys.UNIQUE_UNSENT_TTL)
        yield from repeat(0)

    monkeypatch.setattr("sqsjobs.core.dispatch.send.backoff_pauses", pauses)


def test_a_producer_that_died_before_its_send_makes_no_duplicate(jobs, monkeypatch):
    die_before_sending(jobs, monkeypatch, Once())
    assert [status(Once()), status(Once())] == ["queued", "duplicate"]
    jobs.drain()
    assert ran() == ["work"]


def test_a_job_that_ends_before_its_lock_is_confirmed_leaves_none(jobs, monkeypatch):
    send = jobs.connection.send

    def send_and_run(*arguments):
        refusals = send(*arguments)
        jobs.drain()
        return refusals

    monkeypatch.setattr(jobs.connection, "send", send_and_run)
    assert [status(Once()), status(Once())] == ["queued", "queued"]


def test_clearing_a_queue_frees_the_locks_of_its_jobs_alone(jobs):
    Once(key="cleared").dispatch(queue="mail")
    Once(key="kept").dispatch()
    result = CliRunner().invoke(clear, ["mail", "--yes"], catch_exceptions=False)
    assert result.exit_code == 0
    statuses = [status(Once(key=key)) for key in ("cleared", "cleared", "kept")]
    assert statuses == ["queued", "duplicate", "duplicate"]


def test_equal_payloads_have_one_key_in_every_process():
    code = """if True:
        import os
        from sqsjobs import Job
        from sqsjobs.core.ids import unique_key
        class Tag(Job):
            names: list[set[str]]
            sizes: dict[str, int]
            def handle(self): ...
        words = set("abcdefghij")
        print(unique_key(Tag(names=[words], sizes=dict.fromkeys(words, 1))))
    """
    keys = {
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(keys) == 1


def test_a_key_that_differs_between_processes_is_refused(jobs):
    class ByObject(Once):
        def unique_key(self):
            return object()

    with pytest.raises(DefinitionError, match=r"unique_key\(\) is a object. Make it text"):
        ByObject().dispatch()


@pytest.mark.parametrize("job", [Once(), Last()])
def test_without_a_store_they_say_so(jobs, job):
    stores.stand_in = None
    configure(store="none")
    with pytest.raises(StoreMissing, match=r"needs the store.*sqsjobs provision"):
        job.dispatch()
    jobs.assert_not_dispatched()


def test_only_the_last_of_a_debounced_key_runs(jobs_on_each_store):
    jobs = jobs_on_each_store
    for key in "a:1", "b:1", "a:2":
        Last(key=key).dispatch()
        jobs.advance(9)
        jobs.drain()
    assert ran() == []
    dispatch_many([Last(key="a:3"), Last(key="a:4")])
    jobs.advance(15)
    jobs.drain()
    assert ran() == ["b:1"]
    jobs.advance(15)
    jobs.drain()
    assert ran() == ["b:1", "a:4"]


def test_a_failed_send_does_not_cancel_the_debounced_job_before_it(jobs, monkeypatch):
    Last(key="a:1").dispatch()
    with monkeypatch.context() as patch, pytest.raises(ServiceError):
        refuse_sends(jobs, patch)
        Last(key="a:2").dispatch()
    jobs.advance(30)
    jobs.drain()
    assert ran() == ["a:1"]


def test_a_debounced_job_runs_if_its_record_is_gone_or_it_is_retried_by_hand(jobs):
    Last(key="a:1", bad=True).dispatch()
    jobs.advance(3 * 86_400)
    jobs.drain(raise_failures=False)
    Last(key="a:2").dispatch()
    mend()
    failed.retry(all=True)
    jobs.drain()
    assert ran() == ["a:1", "a:1"]


def test_debounce_is_refused_on_a_fifo_queue(jobs):
    with pytest.raises(ConfigurationError, match="Use a standard queue"):
        Last().dispatch(queue="orders.fifo")
