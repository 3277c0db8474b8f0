"""The `django.tasks` backend: Django's own from 6.0, and the backport before."""

import asyncio
from datetime import timedelta

import pytest
from django.db import transaction
from django.test import override_settings
from django.utils import timezone

from sqsjobs import settings
from sqsjobs.contrib.django import tasks as backend
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError, DefinitionError, PayloadError
from tests.integrations.helpers import rolled_back
from tests.integrations.library import tasks
from tests.integrations.library.models import Book
from tests.support import ledger

BACKEND = "sqsjobs.contrib.django.tasks.Backend"


@pytest.fixture
def signals_sent():
    found = []

    def listen(sender, task_result, **_):
        found.append((task_result.status, task_result.id, task_result.errors))

    signals = backend.signals
    for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
        signal.connect(listen)
    yield found  # Yielding keeps the receiver alive, since Django holds it weakly.


def test_a_task_is_a_job_with_its_name_queue_and_delay(jobs, signals_sent):
    later = tasks.remind.using(run_after=timezone.now() + timedelta(days=3))
    result = later.enqueue("ada", days=(1, 2))
    [sent] = jobs.dispatches
    assert (sent.id, sent.queue, round(sent.delay / 86400)) == (result.id, "mail", 3)
    assert registry.name_of(type(sent.job)) == "tests.integrations.library.tasks.remind"
    jobs.drain()
    assert ledger.read() == []
    jobs.advance(timedelta(days=3))
    jobs.drain()
    assert ledger.read("reminded", "ada")[0].days == [1, 2]
    assert signals_sent == [
        (status, result.id, []) for status in ("READY", "RUNNING", "SUCCESSFUL")
    ]


def test_the_default_queue_is_the_one_in_the_settings(jobs):
    settings.configure(queue="everything")
    tasks.remind.using(queue_name="default").enqueue("ada", days=1)
    asyncio.run(tasks.jam.aenqueue())
    assert [each.queue for each in jobs.dispatches] == ["everything"] * 2


def test_a_task_is_retried_and_finishes_as_failed_only_at_the_end(jobs, signals_sent, caplog):
    result = tasks.jam.enqueue()
    with pytest.raises(ValueError, match="paper jam"):
        jobs.drain()
    assert [(each.attempt, each.id) for each in ledger.read()] == [(1, result.id), (2, result.id)]
    assert [each[0] for each in signals_sent] == ["READY", "RUNNING", "RUNNING", "FAILED"]
    assert signals_sent[-1][2][0].exception_class is ValueError
    [logged] = [each for each in caplog.records if "state=FAILED" in each.getMessage()]
    assert logged.exc_info[0] is ValueError


def test_a_task_waits_for_the_commit(django_db, jobs):
    with rolled_back(transaction.atomic()):
        tasks.jam.enqueue()
    with transaction.atomic():
        result = tasks.jam.enqueue()
        assert jobs.dispatches == []
    assert [each.id for each in jobs.dispatches] == [result.id]


def test_arguments_that_would_change_are_refused(jobs):
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.remind.enqueue(timezone.now(), days=1)
    with pytest.raises(PayloadError, match=r"kwargs\.days"):
        tasks.remind.enqueue("ada", days={1: "one"})


def plain():
    pass


def wrong():
    pass


def test_the_backends_options_are_defaults_and_wrong_ones_are_refused():
    with override_settings(TASKS={"default": {"BACKEND": BACKEND, "OPTIONS": {"TRIES": 4}}}):
        tasks.task(timeout=5, max_releases=2)(plain)
    options = registry.options_of(registry.find(f"{__name__}.plain"))
    assert (options.tries, options.timeout, options.max_releases) == (4, 5, 2)
    with pytest.raises(DefinitionError, match="tries is 0"):
        tasks.task(tries=0)(wrong)
    with pytest.raises(ConfigurationError, match="no option 'retries'"):
        backend.Backend("default", {"OPTIONS": {"retries": 1}})


def test_a_worker_finds_the_tasks_and_runs_no_other_function(django_site):
    site = django_site
    Book.objects.create()
    tasks.count_books.enqueue()
    tasks.usually_at_once.using(backend="default").enqueue()
    site.sqs.send({"job": "tests.support.ledger.note", "data": {"args": ["intruder"]}})
    output = site.run("work", "--stop-when-empty", "--processes", 1).stdout
    assert [each.books for each in site.notes("counted")] == [1]
    assert len(site.notes("moved")) == 1
    assert site.notes("intruder") == [] and "no job named tests.support.ledger.note" in output
