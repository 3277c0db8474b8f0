"""What real jobs do that a tidy one does not. None of it may change an outcome or stop a worker."""

import pytest
from pydantic import SecretStr, ValidationError

from sqsjobs import Job, current_job, stores
from sqsjobs.errors import StoreDenied, StoreUnavailable
from tests.support.app import Async, Followed, Scripted


def test_any_exception_is_one_failure_however_it_behaves(site, start):
    names = ["Empty", "GeneratorExit", "KeyboardInterrupt", "Proxy", "SystemExit"]
    for cls in (Scripted, Async):
        for error in names:
            cls(runs=[f"throw {error}"]).dispatch()
    start()
    site.drained(timeout=15)
    assert sorted(record["type"] for record in site.failures()) == sorted(names * 2)
    assert len(site.notes("start")) == len(site.notes("failed")) == 10
    assert len({note.pid for note in site.notes("start")}) == 1


def test_a_process_that_a_job_forks_settles_nothing_and_keeps_its_exit_code(site, start):
    Scripted(runs=["fork 0;fork 5"]).dispatch()
    start()
    site.drained(timeout=15)
    assert [note.code for note in site.notes("forked")] == [0, 5]
    assert len(site.notes("done")) == 1 and site.failures() == []


def test_a_save_after_the_job_is_over_harms_nothing(site):
    Scripted(runs=["linger gate"]).dispatch()
    worker = site.work()
    site.drained()
    (site.folder / "gate").touch()
    site.noted("saved")
    Scripted(key="next").dispatch()
    site.drained(timeout=15)
    assert worker.stop() == 0


def test_a_listener_that_outlasts_the_timeout_does_not_fail_a_job_that_is_done(site):
    Followed(then="sleep 3").dispatch()
    site.work()
    site.drained()
    assert len(site.notes("done")) == 1 and site.failures() == []


def test_a_deploy_does_not_fail_the_job_that_another_is_running_inline(site):
    Scripted(runs=["nest never"]).dispatch()
    worker = site.work("--grace", 0)
    site.noted("start", key="inner")
    assert worker.stop() == 0
    assert site.notes("failed") == [] and site.sqs.depth()["visible"] == 1


def test_the_next_run_gets_what_was_saved_and_not_what_was_changed_since(jobs, monkeypatch):
    monkeypatch.setattr(stores.stand_in, "get", lambda key: None)  # as with no store
    seen = []

    class Pager(Job):
        tries = 3

        def handle(self):
            if self.attempts == 1:
                current_job().save({"page": 1})
            place = current_job().checkpoint
            seen.append(place["page"])
            place["page"] += 1
            if self.attempts < 3:
                self.retry(0)

    Pager().dispatch()
    jobs.drain()
    assert seen == [1, 1, 1]


@pytest.mark.parametrize("error", [StoreDenied, StoreUnavailable])
def test_a_store_that_cannot_be_read_costs_a_checkpointing_job_no_try(jobs, monkeypatch, error):
    def refuse(*arguments):
        raise error("no")

    seen = []

    class Pager(Job):
        def handle(self):
            seen.append(current_job().checkpoint)
            if len(seen) == 1:
                current_job().save("half")
                self.release()

    for call in ("get", "commit"):
        monkeypatch.setattr(stores.stand_in, call, refuse)
    Pager().dispatch()
    jobs.drain()
    assert seen == [None, "half"]


def test_a_job_that_is_built_wrongly_does_not_quote_its_secrets():
    class Charge(Scripted):
        token: SecretStr
        cents: int

    with pytest.raises(ValidationError, match="cents") as error:
        Charge(token="hunter2")
    assert "hunter2" not in str(error.value)
