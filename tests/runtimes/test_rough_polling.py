"""The worker on an SQS that gives few messages at a time, answers slowly, or is falsely empty."""

import pytest

from sqsjobs import dispatch_many
from tests.support.app import Scripted


@pytest.mark.parametrize("latency_ms", [0, 200])
def test_priority_holds_when_receives_are_sparse(site, latency_ms):
    site.provision("high", "low")
    dispatch_many((Scripted(key="high") for _ in range(300)), queue="high")
    dispatch_many((Scripted(key="low") for _ in range(1200)), queue="low")
    site.sqs.configure(sparse=3, latency_ms=latency_ms)
    site.work("--queue", "high,low", brief=False)
    site.noted("done", 300, key="high", timeout=60)
    order = [note.key for note in site.notes("start")]
    # The first poll of each queue goes out at once, since the lagging counts say that both are
    # empty. Near the end the last high jobs are on their way, so low ones may pass them.
    assert order[:200].count("low") <= 1


def test_empty_queues_are_not_polled_in_turn_while_the_last_is_busy(site):
    queues = [f"queue-{number}" for number in range(50)]
    site.provision(*queues)
    dispatch_many((Scripted() for _ in range(500)), queue=queues[-1])
    site.work("--queue", ",".join(queues), brief=False)
    # Waiting for even one empty queue's long poll would take 20 seconds.
    site.noted("start")
    site.noted("done", 500, timeout=15)


def test_stop_when_empty_does_not_believe_a_brief_poll(site):
    dispatch_many(Scripted() for _ in range(20))
    site.sqs.configure(false_empty_rate=1, count_lag_s=60)
    site.run("work", "--processes", 1, "--stop-when-empty")
    assert len(site.notes("done")) == 20


def test_a_fifo_queue_at_its_quota_is_drained_with_shared_deletes_and_no_rerun(site):
    site.provision("orders.fifo")
    jobs = [Scripted(key=str(number)) for number in range(200)]
    for number in range(40):
        dispatch_many(jobs[number::40], queue="orders.fifo", group=f"group-{number}")
    ordinary_mode = {"DeduplicationScope": "queue", "FifoThroughputLimit": "perQueue"}
    site.sqs.call("SetQueueAttributes", "orders.fifo", Attributes=ordinary_mode)
    site.sqs.configure(fifo_calls=10, latency_ms=10)
    site.work("--queue", "orders.fifo", "--concurrency", 10)
    site.drained("orders.fifo", timeout=60)
    assert len(site.notes("start")) == 200 and site.sqs.calls("DeleteMessageBatch") < 120
