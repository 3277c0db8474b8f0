"""A scan of the failed jobs says that it is complete only when it is, although SQS is inexact."""

import time

import pytest
from click.testing import CliRunner

from sqsjobs import connections, failed
from sqsjobs.cli import cli
from sqsjobs.connections.base import Message, QueueInfo
from sqsjobs.failed import scan
from sqsjobs.failed.coverage import Coverage, from_counts
from tests.dashboard.app import add_failed_job

DEAD_LETTERS = "default-failed"
BEGAN_AT = 100
OLD = Message(DEAD_LETTERS, "id", "handle", "", receives=1, sent_at=50, received_at=BEGAN_AT)
SEEN_BEFORE = OLD._replace(receives=2)
ARRIVED = OLD._replace(sent_at=BEGAN_AT + 1)


def counts(visible, in_flight):
    return QueueInfo(None, 10, 1024, 60, visible=visible, in_flight=in_flight, delayed=0)


@pytest.mark.parametrize(
    ("held", "at_start", "now", "expected"),
    [
        pytest.param([OLD], counts(1, 0), counts(0, 1), "COMPLETE", id="exact counts"),
        pytest.param([OLD], counts(0, 0), counts(0, 0), "COMPLETE", id="not counted yet"),
        pytest.param([SEEN_BEFORE], counts(0, 1), counts(0, 1), "COMPLETE", id="after a list"),
        pytest.param([OLD, ARRIVED], counts(1, 0), counts(9, 2), "COMPLETE", id="more keep coming"),
        pytest.param([OLD], counts(2, 0), counts(2, 0), "UNCONFIRMED", id="after a forget"),
        pytest.param([ARRIVED], counts(1, 0), counts(1, 0), "UNCONFIRMED", id="new for old"),
        pytest.param([ARRIVED], counts(0, 1), counts(0, 2), "HELD_ELSEWHERE", id="held"),
        pytest.param([OLD], counts(0, 1), counts(0, 1), "HELD_ELSEWHERE", id="held, old counts"),
    ],
)
def test_what_the_counts_say_about_a_scan(held, at_start, now, expected):
    assert from_counts(held, BEGAN_AT, at_start, now) is Coverage[expected]


def make_rough(site, **changes):
    site.sqs.configure(rough=True, settle_s=0, **changes)


def wait_for_lagging_counts(site, **expected):
    """Wait until the lagging counts are as expected. They then stay so for 4 seconds or more."""

    def are_as_expected():
        info = connections.get().describe(DEAD_LETTERS)
        return all(getattr(info, name) == value for name, value in expected.items())

    make_rough(site, count_lag_s=4)
    site.until(are_as_expected)


def test_commands_succeed_at_once_while_the_counts_still_include_forgotten_jobs(
    site, no_long_polls
):
    for job_id in "abc":
        add_failed_job(site, job_id)
    wait_for_lagging_counts(site, visible=3)
    began = time.monotonic()
    commands = ["forget a --yes", "list", "sweep", "retry --all", "list"]
    results = [CliRunner().invoke(cli, f"failed {command}") for command in commands]
    assert [result.exit_code for result in results] == [0] * 5
    assert time.monotonic() - began < scan.HELD_ELSEWHERE_TIMEOUT_S
    assert "SQS counts more failed jobs" in results[1].stderr
    assert sorted(body["id"] for body in site.sqs.bodies()) == ["b", "c"]


def test_false_empties_hide_no_job_even_before_any_is_counted(site, no_long_polls):
    make_rough(site, false_empty_rate=0.2, count_lag_s=60)
    for number in range(40):
        add_failed_job(site, str(number))
    for _ in range(5):
        found = failed.find()
        assert len(found) == 40 and found.complete
    assert site.sqs.count("empty_receives")


def test_new_failures_do_not_make_up_for_those_that_another_reader_holds(
    site, no_long_polls, monkeypatch
):
    monkeypatch.setattr(scan, "HELD_ELSEWHERE_TIMEOUT_S", 0.1)
    add_failed_job(site, "held")
    site.until(lambda: site.sqs.call("ReceiveMessage", DEAD_LETTERS, VisibilityTimeout=600))
    wait_for_lagging_counts(site, visible=0, in_flight=1)
    add_failed_job(site, "new")
    found = failed.find()
    assert [job.id for job in found] == ["new"]
    assert found.held_elsewhere and not found.complete


def test_with_a_store_another_scan_is_noticed_before_any_count_shows_it(
    site, no_long_polls, monkeypatch
):
    monkeypatch.setattr(scan, "HELD_ELSEWHERE_TIMEOUT_S", 0.1)
    site.set(SQSJOBS_STORE="memory")
    make_rough(site, count_lag_s=60)
    add_failed_job(site, "held")
    with scan.Scan(connections.get(), DEAD_LETTERS, ["default"], None) as other_scan:
        assert len(other_scan.read_all()) == 1
        assert not failed.find().complete
        add_failed_job(site, "new")
        listing = CliRunner().invoke(cli, "failed list")
        assert listing.exit_code == 1 and "did not see" in listing.stderr
    found = failed.find()
    assert len(found) == 2 and found.complete
