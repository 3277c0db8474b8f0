"""Django's commit callbacks, test cases, settings and management command."""

import asyncio
import io
import json
import os
import subprocess
import sys
import unittest

import pytest
from asgiref.sync import async_to_sync
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import TestCase, modify_settings, override_settings

from sqsjobs import DispatchError, settings
from sqsjobs.errors import ConfigurationError
from tests.integrations.helpers import caught, queued, rolled_back
from tests.integrations.library import tasks
from tests.integrations.library.jobs import Read
from tests.integrations.library.models import Book
from tests.support import ledger, python
from tests.support.app import Scripted

pytestmark = pytest.mark.usefixtures("django_db")


def in_a_test_case(body):
    """Run it as Django's TestCase does, and pytest-django: in blocks that are rolled back."""
    case = type("Case", (TestCase,), {"test": body})("test")
    result = unittest.TestSuite([case]).run(unittest.TestResult())
    assert result.testsRun == 1 and result.wasSuccessful(), result.errors + result.failures


def test_a_callback_that_raises_loses_no_job_and_a_refused_job_no_callback(site):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        Scripted(key="kept").dispatch()
    assert queued(site.sqs) == ["kept"]
    called = []
    with pytest.raises(DispatchError), transaction.atomic():
        Scripted().dispatch(queue="nowhere")
        transaction.on_commit(lambda: called.append(True))
    assert called


def test_a_callback_may_dispatch_and_open_a_transaction_of_its_own(jobs):
    @transaction.atomic
    def callback():
        Scripted(key="inner").dispatch()

    with transaction.atomic():
        transaction.on_commit(callback)
        Scripted(key="outer").dispatch()
    assert sorted(caught(jobs)) == ["inner", "outer"]


def test_a_job_waits_for_each_database_that_has_a_transaction_open(jobs):
    with transaction.atomic("other"):
        with transaction.atomic():
            Scripted(key="both").dispatch()
        assert caught(jobs) == []
    with rolled_back(transaction.atomic("other")), transaction.atomic():
        Scripted(key="one was rolled back").dispatch()
    assert caught(jobs) == ["both"]


def test_without_autocommit_a_dispatch_is_refused(site):
    transaction.set_autocommit(False)
    with pytest.raises(ConfigurationError, match="after_commit=False"):
        Scripted().dispatch()
    assert Scripted().dispatch(after_commit=False).status == "queued"


def test_adispatch_joins_the_transaction_of_a_sync_caller(jobs):
    async def view(key):
        return (await Scripted(key=key).adispatch()).status

    with rolled_back(transaction.atomic()):
        async_to_sync(view)("rolled back")
    with transaction.atomic():
        assert async_to_sync(view)("committed") == "deferred"
    assert async_to_sync(view)("none") == asyncio.run(view("plain")) == "queued"
    assert caught(jobs) == ["committed", "none", "plain"]


def test_the_fake_works_in_a_test_that_is_rolled_back(jobs):
    def body(case):
        assert Scripted(key="outside").dispatch().status == "queued"
        with rolled_back(transaction.atomic()):
            Scripted(key="rolled back").dispatch()
        with case.captureOnCommitCallbacks(execute=True), transaction.atomic():
            with transaction.atomic():
                Scripted(key="committed").dispatch()
            assert caught(jobs) == ["outside"]
        with transaction.atomic(savepoint=False):  # Model.delete() opens such a block.
            Scripted(key="no savepoint").dispatch()
        assert caught(jobs) == ["outside", "committed", "no savepoint"]
        Read(book=Book.objects.create(title="uncommitted")).dispatch()
        tasks.count_books.enqueue()
        jobs.drain()
        assert Book.objects.count() == 1  # The test's transaction is still open.

    in_a_test_case(body)
    assert len(ledger.read("done")) == 3 and len(ledger.read("read", "uncommitted")) == 1
    assert [each.books for each in ledger.read("counted")] == [1]  # The async job saw the row.
    assert Book.objects.count() == 0


def test_a_test_case_sends_nothing_to_a_real_queue_unless_it_runs_the_callbacks(site):
    def body(case):
        with transaction.atomic():
            Scripted(key="never").dispatch()
        with case.captureOnCommitCallbacks(execute=True):
            Scripted(key="asked for").dispatch()

    in_a_test_case(body)
    assert queued(site.sqs) == ["asked for"]


def test_a_sync_run_stays_in_the_callers_transaction():
    with transaction.atomic():
        Read(book=Book.objects.create(title="new")).dispatch_sync()
    assert len(ledger.read("read", "new")) == Book.objects.count() == 1


def test_settings_come_from_settings_py_in_any_letter_case():
    with override_settings(SQSJOBS={"QUEUE": "mail", "prefix": "a-", "SQSJOBS_OUTBOX": True}):
        current = settings.current()
        assert (current.queue, current.prefix, current.outbox) == ("mail", "a-", True)
    assert settings.current().queue == "default"


@pytest.mark.parametrize(("given", "text"), [({"QUEU": "a"}, "no setting"), ("sqs", "a dict")])
def test_wrong_settings_are_refused(given, text):
    with pytest.raises(ConfigurationError, match=text), override_settings(SQSJOBS=given):
        pass


def test_settings_are_not_ignored_in_silence_when_the_app_is_not_installed():
    with (
        override_settings(SQSJOBS={}),
        modify_settings(INSTALLED_APPS={"remove": "sqsjobs.contrib.django"}),
        pytest.raises(ConfigurationError, match="INSTALLED_APPS"),
    ):
        Scripted().dispatch(connection="null")


WITHOUT_THE_APP = """
import django
from django.db import transaction
from sqsjobs import SqsJobsError
from tests.support.app import Scripted
django.setup()
with transaction.atomic():
    try:
        print(Scripted().dispatch().status)
    except SqsJobsError as error:
        print(error)
"""


def test_a_project_without_the_app_does_not_send_before_the_commit(site, tmp_path):
    (tmp_path / "bare_settings.py").write_text(
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': ':memory:'}}"
    )
    site.set(DJANGO_SETTINGS_MODULE="bare_settings")
    assert "INSTALLED_APPS" in python.run("-c", WITHOUT_THE_APP).stdout
    assert queued(site.sqs) == []
    site.set(SQSJOBS_OUTBOX="false")
    assert python.run("-c", WITHOUT_THE_APP).stdout == "deferred\n"
    assert queued(site.sqs) == ["job"]


SHOW_PYTHONPATH = """
import os
from sqsjobs import Job
from tests.support.ledger import note

class Show(Job):
    def handle(self):
        note("PYTHONPATH", os.environ["PYTHONPATH"])
"""


@pytest.mark.parametrize("flags", [["--processes", "1"], ["--reload"]])
def test_the_command_gives_jobs_its_import_path_and_leaves_their_environment_alone(
    django_site, tmp_path, flags
):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/show_path.py").write_text(SHOW_PYTHONPATH)
    django_site.set(SQSJOBS_APP="show_path")
    django_site.sqs.send({"job": "show_path.Show"})
    command = [sys.executable, "-m", "django", "sqsjobs", "work", "--once", *flags]
    subprocess.run([*command, "--pythonpath", tmp_path / "elsewhere"], check=True, timeout=60)
    assert [note.key for note in django_site.notes("PYTHONPATH")] == [os.environ["PYTHONPATH"]]


def test_call_command_captures_output_and_raises_on_failure(site):
    site.sqs.configure(count_lag_s=0)
    Scripted().dispatch()
    call_command("sqsjobs", "status", "--queue", "default", "--json", stdout=(out := io.StringIO()))
    assert json.loads(out.getvalue())[0]["waiting"] == 1
    with pytest.raises(CommandError):
        call_command("sqsjobs", "status", "--queue", "nowhere")


def test_the_migration_matches_the_model():
    out = io.StringIO()
    call_command("makemigrations", "sqsjobs", check=True, dry_run=True, stdout=out)
    assert "No changes" in out.getvalue()
