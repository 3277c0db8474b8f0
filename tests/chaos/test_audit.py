"""Each of the audit's rules can fail, and passes the nearest history that keeps it."""

from types import SimpleNamespace

import pytest

from tests.chaos import audit, jobs
from tests.chaos.history import BatchCounts, History
from tests.chaos.workload import Plan, PlannedBatch


def plan_of(*planned_jobs, **other_fields):
    return Plan({job.key: job for job in planned_jobs}, **other_fields)


def entry(what, key="", at=0, **facts):
    return [SimpleNamespace(what=what, key=key, at=at, **facts)]


def start(key, at, attempt=1, asked_at=None):
    return entry("started", key, at, run=(key, at), attempt=attempt, asked_at=asked_at)


def run(key, at, seconds=0.1, **facts):
    return start(key, at, **facts) + entry("finished", key, at + seconds, run=(key, at))


def received(key, at, message_id="first", worker=1):
    return entry("received", key, at, message_id=message_id, pid=worker)


def check(rule, plan, entries=(), **final_state):
    assert rule in audit.RULES or rule is audit.ran_more_than_planned
    history = History.from_ledger(entries)
    for name, value in final_state.items():
        setattr(history, name, value)
    return list(rule(plan, history))


A = jobs.Quick(key="a")
B = jobs.Quick(key="b")


def test_a_job_is_lost_unless_it_finished_failed_or_was_a_duplicate():
    plan = plan_of(*(jobs.Quick(key=key) for key in "abcde"))
    entries = run("a", 0) + entry("dropped", "b") + start("d", 0)
    assert check(audit.lost, plan, entries, failed={"c"}) == ["d", "e"]


def test_a_job_may_not_cut_its_delay_or_its_backoff():
    plan = plan_of(jobs.Delayed(key="a"), jobs.Flaky(key="b"))
    before = entry("dispatching", "a", 10) + start("b", 0)
    assert check(audit.ran_early, plan, before + run("a", 15) + run("b", 1, attempt=2)) == []
    early = run("a", 14.9) + run("b", 0.9, attempt=2)
    assert check(audit.ran_early, plan, before + early) == ["a", "b"]


def test_only_a_job_that_cannot_succeed_may_fail():
    plan = plan_of(A, jobs.Failing(key="b"))
    assert check(audit.healthy_but_failed, plan, failed={"a", "b"}) == ["a"]


@pytest.mark.parametrize(
    ("killed", "by_outside_sigkill", "attempt", "culprits"),
    [("a", True, 2, []), ("a", True, 3, ["a"]), ("a", False, 2, ["a"]), ("b", True, 2, ["a"])],
)
def test_a_try_is_spent_only_by_a_sigkill_of_that_job(
    killed, by_outside_sigkill, attempt, culprits
):
    entries = entry("process died", killed, by_outside_sigkill=by_outside_sigkill)
    entries += run("a", 1, attempt=attempt)
    assert check(audit.spent_a_try_unfairly, plan_of(A, B), entries) == culprits


def died(key, at):
    return entry("process died", key, at, by_outside_sigkill=False)


SAME_MESSAGE = received("b", 20, worker=2)
OTHER_MESSAGE = received("b", 20, message_id="second", worker=2)
RERUNS_WITH_CAUSE = {
    "its process was killed": SAME_MESSAGE + died("b", 11),
    "its worker was killed": SAME_MESSAGE + entry("worker killed", at=11, worker=1),
    "a long outage": SAME_MESSAGE + entry("outage ended", at=19, began_at=11),
    "SQS stored it twice": OTHER_MESSAGE + entry("stored twice", "b", 9),
    "the reply to its send was lost": OTHER_MESSAGE + entry("reply lost", "b", 9),
    "the step before it was killed": OTHER_MESSAGE + died("a", 9),
}
RERUNS_WITHOUT_CAUSE = {
    "no fault": SAME_MESSAGE,
    "no fault and a second message": OTHER_MESSAGE,
    "another job's process was killed": OTHER_MESSAGE + died("c", 11),
    "its process was killed before it ran": SAME_MESSAGE + died("b", 9),
    "its process was killed after the rerun": SAME_MESSAGE + died("b", 30),
    "another worker was killed": SAME_MESSAGE + entry("worker killed", at=11, worker=3),
    "its worker was killed later": SAME_MESSAGE + entry("worker killed", at=30, worker=1),
    "its worker had deleted it": OTHER_MESSAGE + entry("worker killed", at=11, worker=1),
    "a short outage": SAME_MESSAGE + entry("outage ended", at=13, began_at=11),
    "an earlier outage": SAME_MESSAGE + entry("outage ended", at=9, began_at=0),
    "a lost reply that made no copy": SAME_MESSAGE + entry("reply lost", "b", 9),
    "one cause for two reruns": SAME_MESSAGE + died("b", 11) + run("b", 40),
}


@pytest.mark.parametrize("case", [*RERUNS_WITH_CAUSE, *RERUNS_WITHOUT_CAUSE])
def test_each_rerun_needs_a_recorded_cause_of_its_own(case):
    plan = plan_of(A, B, follows={"b": ["a"]})
    entries = received("b", 10) + run("b", 10) + run("b", 20)
    entries += (RERUNS_WITH_CAUSE | RERUNS_WITHOUT_CAUSE)[case]
    culprits = [] if case in RERUNS_WITH_CAUSE else ["b"]
    assert check(audit.ran_again_without_cause, plan, entries) == culprits


def test_a_flaky_job_that_goes_through_its_tries_again_is_one_rerun():
    plan = plan_of(jobs.Flaky(key="b"))
    entries = received("b", 10) + run("b", 10, attempt=3) + OTHER_MESSAGE
    entries += start("b", 20) + start("b", 21, attempt=2) + run("b", 22, attempt=3)
    assert check(audit.ran_again_without_cause, plan, entries) == ["b"]
    assert check(audit.ran_again_without_cause, plan, entries + entry("reply lost", "b", 9)) == []


def test_a_fifo_job_may_repeat_but_not_after_a_later_one_of_its_group():
    accounts = {"a": 1, "b": 1, "c": 2}
    plan = plan_of(*(jobs.Ordered(key=key, account=account) for key, account in accounts.items()))
    in_order = run("c", 0) + run("a", 1) + run("a", 2) + run("b", 3)
    assert check(audit.broke_fifo_order, plan, in_order) == []
    assert check(audit.broke_fifo_order, plan, in_order + run("a", 4)) == ["a"]


def test_a_step_or_callback_waits_for_the_end_of_what_it_follows():
    plan = plan_of(A, B, jobs.Failing(key="c"), follows={"b": ["a", "c"]})
    rule = audit.ran_before_its_turn
    failure = start("c", 0) + start("c", 1, attempt=2)
    assert check(rule, plan, failure + run("a", 1) + run("b", 2)) == []
    assert check(rule, plan, failure + run("a", 1, seconds=2) + run("b", 2)) == ["b"]
    assert check(rule, plan, start("c", 0) + run("a", 1) + run("b", 2)) == ["b"]


def plan_with_batch(*members):
    callbacks = {event: event for event in ("then", "catch", "always")}
    return plan_of(*members, batches=[PlannedBatch("import", list(members), callbacks)])


@pytest.mark.parametrize(
    ("member", "callbacks", "culprits"),
    [
        (jobs.Quick, "then always", []),
        (jobs.Quick, "then", ["import"]),
        (jobs.Quick, "then catch always", ["import"]),
        (jobs.Failing, "catch always", []),
        (jobs.Failing, "then always", ["import"]),
    ],
)
def test_a_batch_runs_just_the_right_callbacks(member, callbacks, culprits):
    entries = [each for key in callbacks.split() for each in run(key, 0)]
    assert check(audit.wrong_batch_callbacks, plan_with_batch(member(key="a")), entries) == culprits


@pytest.mark.parametrize(
    ("counts", "culprits"),
    [
        ([BatchCounts(total=2, done=1, failed=1, finished=True)], []),
        ([BatchCounts(total=2, done=2, failed=1, finished=True)], ["import"]),
        ([BatchCounts(total=2, done=1, failed=1, finished=False)], ["import"]),
        ([], ["import"]),
    ],
)
def test_a_batch_ends_with_exact_counts(counts, culprits):
    plan = plan_with_batch(A, jobs.Failing(key="b"))
    assert check(audit.wrong_batch_counts, plan, batch_counts={"import": counts}) == culprits


def test_jobs_with_one_lock_may_not_overlap_even_after_a_timeout():
    locks = {"a": 1, "b": 1, "c": 2}
    plan = plan_of(*(jobs.Locked(key=key, lock=lock) for key, lock in locks.items()))
    assert check(audit.overlapped, plan, run("a", 0, 2) + run("c", 1) + run("b", 2)) == []
    assert check(audit.overlapped, plan, run("a", 0, 2) + run("b", 1)) == ["b"]
    left_working = start("a", 0) + entry("working", "a", 2, run=("a", 0))
    assert check(audit.overlapped, plan, left_working + run("b", 1)) == ["b"]


def test_a_unique_job_is_not_accepted_while_another_is_unfinished():
    plan = plan_of(jobs.Unique(key="a", shop=1), jobs.Unique(key="b", shop=1))
    rule = audit.broke_uniqueness
    first = entry("accepted", "a", 0) + run("a", 1)
    assert check(rule, plan, first + entry("accepted", "b", 2)) == []
    assert check(rule, plan, first + entry("accepted", "b", 1)) == ["b"]
    assert check(rule, plan, first + entry("dropped", "b", 1) + run("b", 2)) == ["b"]


def test_a_rate_limit_is_broken_only_by_admissions_surely_within_one_period():
    keys = [str(number) for number in range(jobs.RATE_LIMIT)]
    plan = plan_of(*(jobs.Limited(key=key, tenant=1) for key in [*keys, "extra"]))
    rule = audit.broke_rate_limit
    full = [each for key in keys for each in run(key, 0.1, asked_at=0)]
    assert check(rule, plan, full + run("extra", 1.1, asked_at=0.9)) == []
    assert check(rule, plan, full + run("extra", 0.9, asked_at=0.8)) == keys


def test_a_held_lock_and_a_crashed_worker_are_reported():
    assert check(audit.unique_lock_left_held, plan_of(), shops_still_locked=[1]) == [1]
    assert check(audit.worker_crashed, plan_of(), crashed_workers=["log"]) == ["log"]


def test_deploys_alone_may_not_repeat_even_an_unfinished_run():
    plan = plan_of(A, jobs.Releasing(key="b"))
    entries = start("a", 0) + run("a", 1) + start("b", 0) + run("b", 1)
    assert check(audit.ran_more_than_planned, plan, entries) == ["a"]
