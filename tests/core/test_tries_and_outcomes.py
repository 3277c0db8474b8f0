"""How tries, backoff, releases and deadlines decide a job's outcome, on the fake queues."""

import asyncio
from contextlib import contextmanager

import pytest

from sqsjobs import Job, events, on, testing
from sqsjobs._util import clock
from sqsjobs.aws_lambda import handler
from sqsjobs.core.definition import registry
from sqsjobs.errors import (
    ManuallyFailed,
    StoreUnavailable,
    TooManyReleases,
    Unavailable,
    UnknownJob,
)
from sqsjobs.failed import find, retry

runs, failed_calls = [], []


class Case(Job):
    steps: list[str] = ["raise"]  # noqa: RUF012

    def handle(self):
        step = self.steps[min(len(runs), len(self.steps) - 1)]
        runs.append(clock.now())
        if step == "release":
            self.release(5)
        if step == "raise":
            raise KeyError("broken")

    def failed(self, error):
        failed_calls.append(error)


@pytest.fixture(autouse=True)
def empty_lists():
    runs.clear()
    failed_calls.clear()


@pytest.fixture
def heard():
    heard = []
    listener = on(events.JobEvent)(lambda event: heard.append(type(event).__name__))
    yield heard
    events.off(listener)


def live(jobs, seconds):
    """Let time pass a second at a time, and return the waits between the runs."""
    for _ in range(seconds):
        jobs.drain(raise_failures=False)
        jobs.advance(1)
    return [round(b - a) for a, b in zip(runs, runs[1:], strict=False)]  # noqa: RUF007


def test_one_try_by_default_and_the_class_beats_the_workers_flags(jobs):
    class Own(Case):
        tries = 1

    Case().dispatch()
    assert live(jobs, 5) == [] and len(failed_calls) == 1
    registry.set_defaults({"tries": 3, "backoff": 7})
    assert registry.options_of(Own).tries == 1
    runs.clear()
    Case().dispatch()
    assert live(jobs, 20) == [7, 7]


@pytest.mark.parametrize(("count", "waits"), [(3, [10, 30]), (5, [10, 30, 30, 30])])
def test_the_last_backoff_repeats_and_the_last_try_fails_at_once(jobs, count, waits):
    class Flaky(Case):
        tries = count
        backoff = (10, 30)

    Flaky().dispatch()
    assert live(jobs, sum(waits) + 1) == waits
    assert [type(error) for error in failed_calls] == [KeyError]


def test_a_release_spends_no_try_and_has_a_bound_of_its_own(jobs):
    class Shy(Case):
        backoff = 99
        max_releases = 4

    Shy(steps=["release"]).dispatch()
    assert live(jobs, 40) == [5] * 4
    assert [type(error) for error in failed_calls] == [TooManyReleases]


def test_the_backoff_index_counts_only_failures(jobs):
    class Mixed(Case):
        tries = 3
        backoff = (10, 30, 60)

    Mixed(steps=["release", "raise", "ok"]).dispatch()
    assert live(jobs, 40) == [5, 10]


def test_retry_for_replaces_tries_unless_the_class_sets_them(jobs):
    class Patient(Case):
        retry_for = 65
        backoff = 10

    class Bounded(Patient):
        tries = 2

    registry.set_defaults({"tries": 3})
    Patient().dispatch()
    assert live(jobs, 90) == [10] * 6
    runs.clear()
    Bounded().dispatch()
    assert live(jobs, 90) == [10] and len(failed_calls) == 2


def test_the_deadline_runs_from_the_first_run_and_a_retry_renews_it(jobs):
    class Patient(Case):
        retry_for = 15
        backoff = 10

    Patient().dispatch()
    jobs.advance(120)
    assert live(jobs, 30) == [10]
    runs.clear()
    retry(all=True)
    assert live(jobs, 30) == [10]


def test_tries_counts_exceptions_however_many_releases_come_first(jobs):
    class Mixed(Case):
        tries = 3
        backoff = 1

    Mixed(steps=["release"] * 10 + ["raise"]).dispatch()
    live(jobs, 60)
    assert len(runs) == 13 and find()[0].attempts == 3


def test_a_delay_does_not_become_the_backoff(jobs):
    class Flaky(Case):
        tries = 2

    Flaky().dispatch(delay=600)
    assert live(jobs, 605) == [1]


def test_a_deploy_changes_the_options_of_queued_jobs(jobs):
    class Flaky(Case):
        tries = 3
        backoff = 0

    Flaky().dispatch()
    Flaky.tries = 10
    live(jobs, 1)
    assert len(runs) == 10


def test_fail_on_is_final_at_once_and_matches_subclasses(jobs):
    class Strict(Case):
        tries = 5
        fail_on = (LookupError,)

    Strict().dispatch()
    assert live(jobs, 5) == [] and find()[0].error == "KeyError: 'broken'"


@pytest.mark.parametrize("control", ["fail", "release", "delete", "retry"])
@pytest.mark.parametrize("in_task_group", [False, True])
def test_fail_release_delete_and_retry_end_the_run_at_once(jobs, heard, control, in_task_group):
    class Abrupt(Case):
        tries = 5

        async def act(self):
            try:
                getattr(self, control)(*[60] * (control in ("release", "retry")))
            except Exception:
                runs.append("caught")
            runs.append("went on")

        async def handle(self):
            if not in_task_group:
                return await self.act()
            async with asyncio.TaskGroup() as group:
                group.create_task(self.act())

    Abrupt().dispatch()
    live(jobs, 1)
    outcome = {"fail": "Failed", "release": "Released", "delete": "Done", "retry": "Retrying"}
    assert heard[2:] == [f"Job{outcome[control]}"] and runs == []


@pytest.mark.parametrize(
    ("reason", "kind", "text"),
    [("x", ManuallyFailed, "x"), (None, ManuallyFailed, "fail()"), (OSError("y"), OSError, "y")],
)
def test_failed_always_gets_an_exception(jobs, reason, kind, text):
    class Quitter(Case):
        def handle(self):
            self.fail(reason)

    Quitter().dispatch()
    live(jobs, 1)
    assert type(failed_calls[0]) is kind and text in str(failed_calls[0])


def test_each_run_and_failed_get_the_fields_as_dispatched(jobs):
    class Forgetful(Case):
        tries = 2
        backoff = 0
        count: int = 0

        def handle(self):
            self.count += 1
            runs.append(self.count)
            raise KeyError

        def failed(self, error):
            failed_calls.append((self.count, self.attempts))

    Forgetful().dispatch()
    live(jobs, 1)
    assert runs == [1, 1] and failed_calls == [(0, 2)]


def test_a_failure_is_recorded_before_the_failed_hook_and_deleted_after_it(jobs, caplog):
    class Clumsy(Case):
        def failed(self, error):
            describe = jobs.connection.describe
            failed_calls.append((describe("default-failed").visible, describe("default").in_flight))
            raise RuntimeError("in failed()")

    Clumsy().dispatch()
    live(jobs, 1)
    assert failed_calls == [(1, 1)]
    assert find()[0].error == "KeyError: 'broken'" and "in failed()" in caplog.text
    assert jobs.connection.describe("default").in_flight == 0


def test_a_failure_that_cannot_be_recorded_keeps_its_message(jobs, monkeypatch):
    def refuse(queue, entries):
        raise Unavailable("down")

    Case().dispatch()
    monkeypatch.setattr(jobs.connection, "send", refuse)
    with pytest.raises(Exception, match="down"):
        jobs.drain()
    assert jobs.connection.describe("default").in_flight == 1 and not failed_calls


def test_each_run_has_one_start_and_one_outcome(jobs, heard, caplog):
    class Mixed(Case):
        tries = 2

    broken = on(events.JobStarted)(lambda event: 1 / 0)
    try:
        Mixed(steps=["release", "raise"]).dispatch()
        live(jobs, 10)
    finally:
        events.off(broken)
    assert heard == [
        "JobQueued",
        *("JobStarted", "JobReleased"),
        *("JobStarted", "JobRetrying"),
        *("JobStarted", "JobFailed"),
    ]
    assert caplog.text.count("A JobStarted listener raised") == 3


def test_an_unknown_class_waits_for_a_deploy_and_then_fails_without_the_hook(jobs):
    handler(testing.lambda_event({"job": "new"}, {"job": "never", "data": {"a": 1}}))
    live(jobs, 600)

    class New(Case):
        job_name = "new"

    live(jobs, 299)
    assert [each.job for each in find()] == ["new"] and len(runs) == len(failed_calls) == 1
    live(jobs, 3)
    assert type(jobs.failures[-1].error) is UnknownJob and len(failed_calls) == 1
    assert find(job="never")[0].data == {"a": 1}


def test_sync_runs_a_copy_once_through_middleware_and_raises(jobs):
    class Direct(Case):
        tries = 3
        delay = 600

        def middleware(self):
            return [self.layer("outer"), self.layer("inner")]

        @contextmanager
        def layer(self, name):
            assert self is not job
            failed_calls.append(f"enter {name}")
            try:
                yield
            finally:
                failed_calls.append(f"exit {name}")

    job = Direct()
    with pytest.raises(KeyError) as error:
        job.dispatch_sync()
    assert failed_calls == [
        "enter outer",
        "enter inner",
        "exit inner",
        "exit outer",
        error.value,
    ]
    Case.dispatch_sync(steps=["release"])
    assert len(live(jobs, 10)) == 1 and find() == []


def test_a_failed_hook_waits_through_an_outage_of_any_length(jobs):
    outage = [StoreUnavailable("down")] * 6

    class NeedsStore(Case):
        def failed(self, error):
            if outage:
                raise outage.pop()
            super().failed(error)

    NeedsStore().dispatch()
    for _ in range(8):
        jobs.drain(raise_failures=False)
        jobs.advance(60)
    assert len(runs) == len(failed_calls) == 1
