"""Queues that no job class names."""

import json

import pytest
from click.testing import CliRunner

from sqsjobs import Job, connections, failed, schedule, settings
from sqsjobs._util import clock
from sqsjobs.aws_lambda import handler
from sqsjobs.cli import cli
from sqsjobs.core.definition import registry
from sqsjobs.failed import sweeper
from sqsjobs.maintenance import tasks
from sqsjobs.operations import known_queues
from sqsjobs.operations.doctor import examine
from sqsjobs.testing import fake
from tests.dashboard.app import add_failed_job
from tests.support.app import Scripted

DAY = 86_400
NEW_PERMISSIONS = ["ListQueues", "ListQueueTags", "TagQueue"]


@pytest.fixture(autouse=True)
def only_one_job(monkeypatch):
    """The job classes of other tests name queues of their own."""
    monkeypatch.setattr(registry, "_classes", {registry.name_of(Scripted): Scripted})
    monkeypatch.setattr(sweeper, "_next_sweep", {})


def known():
    return known_queues.find(connections.get())


def unmark(site, queue):
    site.sqs.call("UntagQueue", queue, TagKeys=["sqsjobs::default"])


def test_a_queue_is_known_once_it_was_worked_on_and_until_it_is_deleted(site):
    site.sqs.configure(count_lag_s=0)
    site.provision("bulk")
    unmark(site, "bulk")
    assert known() == ["default"]
    Scripted(runs=["raise"]).dispatch(queue="bulk")
    site.run("work", "--queue", "bulk", "--once")
    assert [job.queue for job in failed.find()] == ["bulk"]
    counts = {row["queue"]: row["failed"] for row in site.json("status")}
    assert counts == {"default": 0, "bulk": 1}
    site.sqs.call("DeleteQueue", "bulk")
    assert known() == ["default"]


def test_the_sweep_covers_a_queue_that_no_worker_is_on(site):
    site.sqs.configure(count_lag_s=0)
    site.provision("bulk")
    add_failed_job(site, "a", queue="bulk")
    [before] = site.sqs.peek("bulk-failed")
    clock.offset += 5 * DAY
    sweeper.sweep_if_due(["default"], connections.get(), lambda: False)
    [after] = site.sqs.peek("bulk-failed")
    assert after["MessageId"] != before["MessageId"]


def test_the_queues_of_other_apps_are_not_adopted(site, monkeypatch):
    class Theirs(Job):
        __module__ = "billing.jobs"

        def handle(self):
            pass

    del registry._classes[registry.name_of(Theirs)]
    site.sqs.call("CreateQueue", QueueName="unmarked")
    settings.configure(prefix="other-")
    site.provision("by-prefix")
    settings.configure(prefix=None, queue="video")
    site.provision("by-default-queue")
    settings.configure(queue=None)
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_classes", {registry.name_of(Theirs): Theirs})
        site.provision("by-package")
    site.provision("bulk")
    assert known() == ["default", "bulk"]


@pytest.mark.parametrize("denied", [NEW_PERMISSIONS, *([name] for name in NEW_PERMISSIONS)])
def test_a_role_without_the_permissions_goes_on_quietly(site, caplog, monkeypatch, denied):
    monkeypatch.setattr(tasks, "_tasks", {})  # An earlier test may have registered an outbox.
    site.sqs.configure(deny=denied)
    site.provision("bulk")
    handler({"sqsjobs": "tick", "queues": ["bulk"]})
    assert CliRunner().invoke(cli, "status").exit_code == 0
    assert known()[0] == "default"
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
    unchecked = [each for each in examine() if "sqs:ListQueues" in each.problem]
    assert [each.status for each in unchecked] == ["unchecked"] * ("ListQueues" in denied)


def test_doctor_status_and_provision_see_a_schedules_queue(site):
    schedule(Scripted(), "@daily", queue="nightly")
    assert [each.name for each in examine() if each.status == "problem"] == ["nightly"]
    for arguments, exit_code in [("", 0), ("--queue nightly,default", 1)]:
        status = CliRunner().invoke(cli, f"status --json {arguments}")
        assert [row["queue"] for row in json.loads(status.stdout)] == ["default"]
        assert "provision --queue nightly" in status.stderr and status.exit_code == exit_code
    site.provision()
    assert site.sqs.size("nightly-failed") == 0


def test_the_fake_knows_every_queue_that_was_dispatched_to():
    with fake() as jobs:
        Scripted(runs=["fail"]).dispatch(queue="bulk")
        jobs.drain(raise_failures=False)
        assert [job.queue for job in failed.find()] == ["bulk"]
