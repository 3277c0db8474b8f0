"""Timeouts, crashes and who is blamed for them, on a fake clock."""

import pytest

from sqsjobs.runner import frames
from sqsjobs.runner.job_process import CLEANUP_S
from tests.worker.fakes import FakeProcesses, finish, held, say


@pytest.fixture
def owner():
    return FakeProcesses(grace=25)


@pytest.fixture
def process(owner):
    process = owner.start()
    say(process, frames.Ready())
    return process


def run(process, *timeouts):
    jobs = held(len(timeouts))
    for job, timeout in zip(jobs, timeouts, strict=True):
        process.give(job, len(jobs), start_by=None)
        say(process, frames.Started(job.ticket, timeout))
    return jobs


def wait(process, seconds):
    for _ in range(round(seconds / 0.25)):
        process.owner.time += 0.25
        if not process.is_dead:
            process.tick()


def interrupted(process):
    return [frame.ticket for frame in process.child.heard if isinstance(frame, frames.Interrupt)]


def test_a_timeout_beside_two_others(owner, process):
    culprit, quick, slow = run(process, 10, 300, 300)
    wait(process, 9.75)
    assert not interrupted(process)
    wait(process, 0.25)
    assert interrupted(process) == [culprit.ticket] and not process.accepts_jobs

    say(process, frames.Unwound(culprit.ticket, "in handle"))
    wait(process, 20)
    finish(process, quick)
    assert owner.finished == [quick] and not owner.needing_process

    wait(process, 6 + CLEANUP_S)
    assert process.child.was_killed and owner.needing_process == [culprit, slow]
    assert culprit.charge.kind == "timeout" and culprit.charge.traceback == "in handle"
    assert slow.charge is None and slow.must_run_alone


def test_a_frozen_process_is_killed_without_grace_and_nobody_is_charged(owner, process):
    jobs = run(process, 10, 300)
    wait(process, 10.5 + 2 * CLEANUP_S)
    assert process.child.was_killed and owner.needing_process == jobs
    assert all(job.must_run_alone and not job.charge for job in jobs)


def test_a_job_that_freezes_its_process_alone_is_charged(process):
    [job] = run(process, 10)
    wait(process, 10 + CLEANUP_S)
    assert job.charge.kind == "timeout"


@pytest.mark.parametrize(("running", "charged"), [(1, ["crash"]), (2, [])])
def test_a_crash_is_charged_only_to_a_job_that_ran_alone(owner, process, running, charged):
    run(process, *[60] * running)
    [prefetched] = held(1)
    process.give(prefetched, running, start_by=None)
    process.child.has_hung_up = True
    process.tick()
    assert [job.charge.kind for job in owner.needing_process if job.charge] == charged
    assert prefetched in owner.needing_process and not prefetched.must_run_alone


def test_time_spent_on_the_store_and_after_the_run_does_not_count(process):
    waited, ended = run(process, 10, 10)
    say(process, frames.TimerExtended(waited.ticket, 5), frames.RunEnded(ended.ticket, True))
    wait(process, 14.75)
    assert not interrupted(process)
    wait(process, 0.25)
    assert interrupted(process) == [waited.ticket]


def test_a_job_that_succeeded_is_only_settled_if_its_process_then_dies(process):
    [job] = run(process, 10)
    say(process, frames.RunEnded(job.ticket, succeeded=True))
    process.child.has_hung_up = True
    process.tick()
    assert job.has_run and not job.charge


def test_a_stopping_worker_hands_jobs_back_after_the_grace_uncharged(owner, process):
    [job] = run(process, 300)
    process.close(grace=5)
    wait(process, 4.75)
    assert not interrupted(process)
    wait(process, 0.5 + CLEANUP_S)
    assert owner.handed_back == [job] and not job.charge and not job.must_run_alone


def test_a_job_that_is_not_started_in_time_is_taken_back_without_an_answer(owner, process):
    run(process, 300)
    [late] = held(1)
    process.give(late, 2, start_by=owner.now() + 1)
    wait(process, 1.25)
    assert owner.needing_process == [late] and not process.accepts_jobs
