"""The test fake and its moto version, used as an app's tests would use them."""

import threading

import boto3
import pytest

from sqsjobs import Job, failed, testing
from sqsjobs._util import clock
from sqsjobs.aws_lambda import handler

ran = []


class Order(Job):
    number: int
    tries = 2
    backoff = 30

    def handle(self):
        ran.append(self.number)
        if self.number < 0:
            raise ValueError("negative")


@pytest.fixture(params=["jobs", "aws_jobs"])
def any_jobs(request):
    ran.clear()
    return request.getfixturevalue(request.param)


def test_the_clock_moves_delays_and_backoff(any_jobs):
    Order(number=-1).dispatch(delay=3600)
    assert [(each.queue, each.delay) for each in any_jobs.dispatches] == [("default", 3600)]
    for seconds, runs in [(3590, 0), (11, 1), (20, 1)]:
        any_jobs.advance(seconds)
        any_jobs.drain()
        assert len(ran) == runs
    any_jobs.advance(11)
    with pytest.raises(ValueError, match="negative"):
        any_jobs.drain()
    assert any_jobs.dispatched(Order) == [Order(number=-1)] and len(failed.find()) == 1


def test_other_threads_dispatch_into_it_and_duplicates_can_be_injected(any_jobs):
    thread = threading.Thread(target=Order(number=1).dispatch)
    thread.start()
    thread.join()
    any_jobs.duplicate(Order)
    any_jobs.drain()
    assert ran == [1, 1]


def test_a_failed_assertion_shows_what_was_dispatched(jobs):
    Order(number=1).dispatch(queue="mail", delay=60)
    jobs.assert_dispatched(Order, times=1, queue="mail")
    with pytest.raises(
        AssertionError, match=r"found 0.\nDispatched:\n  Order.number=1. on mail in"
    ):
        jobs.assert_dispatched(Order(number=2))
    with pytest.raises(AssertionError, match="0 time"):
        jobs.assert_not_dispatched()


def test_a_check_that_could_match_nothing_is_refused(jobs):
    for check, wrong in [
        (jobs.dispatched, Order(number=1)),
        (jobs.dispatched, "Order"),
        (jobs.assert_not_dispatched, "Order"),
        (jobs.assert_not_dispatched, dict),
    ]:
        with pytest.raises(TypeError, match="a job's class"):
            check(wrong)
    with pytest.raises(AssertionError, match="found 0"):
        jobs.duplicate(Order)
    with pytest.raises(ValueError, match="queue is"):
        jobs.drain(Order)
    Order(number=1).dispatch(queue="mail")
    jobs.assert_not_dispatched(Order, queue="default")
    with pytest.raises(AssertionError, match="found 1"):
        jobs.assert_not_dispatched(Order, queue="mail")


def test_a_fake_leaves_nothing_behind(site):
    with testing.fake() as jobs:
        jobs.advance(100)
        Order(number=1).dispatch()
    Order(number=2).dispatch()
    assert clock.offset == 0 and [body["data"] for body in site.sqs.bodies()] == [{"number": 2}]


def test_on_moto_boto3_sees_the_queues_and_the_handler_runs_in_this_process(aws_jobs):
    ran.clear()
    Order(number=5).dispatch()
    assert any(url.endswith("/default") for url in boto3.client("sqs").list_queues()["QueueUrls"])
    assert handler(testing.receive_lambda_event(), testing.LambdaContext(30)) == {
        "batchItemFailures": []
    }
    assert ran == [5]
