"""When the scheduler dispatches, and what it does about missed ticks."""

import time
from datetime import datetime
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import Field

from sqsjobs import schedule, scheduler
from sqsjobs._util import clock
from sqsjobs.errors import DefinitionError, Unavailable
from tests.workflows.app import Once, Work
from tests.workflows.helpers import at_once, ran

PARIS = ZoneInfo("Europe/Paris")


def go_to(moment):
    clock.offset = datetime.fromisoformat(moment).timestamp() - time.time()


def run(minutes, every=1):
    """The ticks that are dispatched, in so many minutes."""
    ticks = []
    for _ in range(minutes // every):
        ticks += [f"{tick.at:%d %H:%M%z}" for tick in scheduler.run_due()]
        clock.offset += 60 * every
    return ticks


def test_of_many_schedulers_one_dispatches_each_tick(jobs_on_each_store):
    go_to("2031-01-01T00:00:05Z")
    schedule(Work(), "*/2 * * * *", queue="cron")
    for _ in range(4):
        at_once(6, scheduler.run_due)
        clock.offset += 60
    assert [each.queue for each in jobs_on_each_store.dispatches] == ["cron"] * 2


@pytest.mark.parametrize(
    ("midnight", "hours", "half_past_two"),
    [
        ("2031-03-30T00:00:05+01:00", 23, "30 03:00+0200"),
        ("2031-10-26T00:00:05+02:00", 25, "26 02:30+0200"),
    ],
)
@pytest.mark.parametrize("hourly", [True, False])
def test_clock_changes(jobs, midnight, hours, half_past_two, hourly):
    go_to(midnight)
    schedule(Work(), "0 * * * *" if hourly else "30 2 * * *", tz="Europe/Paris")
    ticks = run(hours * 60)
    assert f"{datetime.fromtimestamp(clock.now(), PARIS):%H:%M}" == "00:00"
    assert len(set(ticks)) == len(jobs.dispatches) == (hours if hourly else 1)
    assert hourly or ticks == [half_past_two]


def test_the_next_time_is_never_in_the_past(jobs):
    go_to("2031-10-26T02:10:00+01:00")
    entry = schedule(Work(), "30 2 * * *", tz=PARIS)
    assert entry.next_at.isoformat() == "2031-10-27T02:30:00+01:00"


def test_one_poll_with_a_fast_clock_does_not_silence_the_schedule(jobs, caplog):
    go_to("2031-01-01T00:00:05Z")
    schedule(Work(), "@hourly")
    running = scheduler.Scheduler()
    running.poll()
    go_to("2031-01-02T00:30:05Z")
    running.poll()
    go_to("2031-01-01T00:01:05Z")
    running.poll()
    assert len(jobs.dispatches) == 2  # Midnight's tick, and the one that was sent a day early.
    assert "by a clock that is at least" in caplog.text
    assert run(125) == ["01 01:00+0000", "01 02:00+0000"]


def test_a_new_entry_does_not_reach_back(jobs):
    go_to("2031-01-01T03:01:30Z")
    schedule(Work(), "0 3 * * *")
    assert run(5) == []


def test_of_missed_ticks_the_latest_is_made_up_within_a_day(jobs):
    go_to("2031-01-01T00:30:00Z")
    schedule(Work(), "@hourly")
    schedule(Work(), "0 0 2 * *")
    assert run(1) == []
    go_to("2031-01-01T05:40:00Z")
    assert run(5) == ["01 05:00+0000"]
    go_to("2031-01-03T00:10:00Z")
    assert run(5) == ["03 00:00+0000"]


def test_a_trigger_that_drifts_past_a_minute_loses_no_tick(jobs):
    schedule(Work(), "* * * * *")
    for moment in "00:00:58", "00:02:01", "00:02:58":
        go_to(f"2031-01-01T{moment}Z")
        scheduler.run_due()
    assert len(jobs.dispatches) == 3


def test_a_failed_send_is_made_up_and_holds_up_no_other_entry(jobs, monkeypatch):
    go_to("2031-01-01T03:00:05Z")
    for queue in "down", "up":
        schedule(Work(), "0 3 * * *", queue=queue)
    send, refusal = jobs.connection.send, Unavailable("Down.")

    def partly(queue, entries):
        if queue == "down":
            raise refusal
        return send(queue, entries)

    with monkeypatch.context() as patch:
        patch.setattr(jobs.connection, "send", partly)
        assert [tick.error for tick in scheduler.run_due()] == [refusal, None]
    scheduler.run_due()
    assert [each.queue for each in jobs.dispatches] == ["up", "down"]


def test_a_unique_job_is_not_piled_up(jobs):
    go_to("2031-01-01T00:00:05Z")
    schedule(Once(), "* * * * *")
    run(5)
    jobs.duplicate()
    jobs.drain()
    assert ran() == ["work"]


def test_an_entry_is_known_by_what_was_written(jobs):
    class Fresh(Work):
        token: UUID = Field(default_factory=uuid4)

    schedule(Fresh(key="a"), "0 3 * * MON", tz="Europe/Paris")
    schedule(Fresh(key="a"), " 0  3 * * mon\r\n", tz="europe/paris ")
    schedule(Fresh(key="b"), "0 3 * * mon", tz=PARIS)
    assert [entry.job.key for entry in scheduler.entries()] == ["a", "b"]


@pytest.mark.parametrize(
    ("job", "cron", "tz", "advice"),
    [
        (Work, "* * * * *", "UTC", "not the class"),
        (Work(), "* * * *", "UTC", "five fields"),
        (Work(), "* * * * * *", "UTC", "five fields"),
        (Work(), "61 * * * *", "UTC", "Bad minute"),
        (Work(), "0 0 30 2 *", "UTC", "Bad day-of-month"),
        (Work(), "* * * * *", "Paris", "no time zone 'Paris'"),
        (Work(), "* * * * *", "", "no time zone"),
    ],
)
def test_a_mistake_is_refused_where_it_is_written(job, cron, tz, advice):
    with pytest.raises(DefinitionError, match=advice):
        schedule(job, cron, tz=tz)
