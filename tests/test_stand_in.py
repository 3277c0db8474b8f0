"""The stand-in's rough behaviour. Other tests would still pass if it silently stopped."""

from urllib.error import HTTPError

import pytest

from tests.support.sqs_sim import ROUGH
from tests.support.standin import StandIn

HIGH_THROUGHPUT = {"DeduplicationScope": "messageGroup", "FifoThroughputLimit": "perMessageGroupId"}


def test_roughness_is_switched_as_a_whole_or_in_parts():
    with StandIn(rough={"sparse": 2}) as sqs:
        assert sqs.stats()["config"] == {"latency_ms": 0, "sparse": 2}
    with StandIn(rough=True) as sqs:
        assert sqs.stats()["config"] == {"latency_ms": 0} | ROUGH
        sqs.configure(rough=False)
        assert not any(sqs.stats()["config"].values())
        sqs.configure(rough=True, settle_s=0)
        assert sqs.stats()["config"] == {"latency_ms": 0} | ROUGH | {"settle_s": 0}


def test_receives_are_sparse_or_empty_and_counts_and_new_queues_lag(sqs):
    sqs.configure(rough=False)
    sqs.call("CreateQueue", QueueName="default")
    for _ in range(10):
        sqs.send("a")
    sqs.configure(sparse=2, count_lag_s=60)
    assert len(sqs.call("ReceiveMessage", "default", MaxNumberOfMessages=10)["Messages"]) <= 2
    counts = sqs.call("GetQueueAttributes", "default", AttributeNames=["All"])["Attributes"]
    assert counts["ApproximateNumberOfMessages"] == "0"
    sqs.configure(false_empty_rate=1)
    assert sqs.call("ReceiveMessage", "default") == {}
    sqs.configure(settle_s=60)
    with pytest.raises(HTTPError):
        sqs.call("GetQueueUrl", QueueName="default")


@pytest.mark.parametrize("mode", [{}, HIGH_THROUGHPUT], ids=["normal", "high-throughput"])
def test_high_throughput_fifo_is_not_throttled_and_deduplicates_within_a_group(sqs, mode):
    sqs.configure(rough=False, fifo_calls=2)
    sqs.call("CreateQueue", QueueName="q.fifo", Attributes={"FifoQueue": "true"} | mode)
    for group in "ab":
        sqs.send("a", "q.fifo", MessageGroupId=group, MessageDeduplicationId="same")
    assert sqs.size("q.fifo") == (2 if mode else 1)

    def receive_often():
        for _ in range(10):
            sqs.call("ReceiveMessage", "q.fifo")

    if mode:
        receive_often()
    else:
        with pytest.raises(HTTPError, match="403"):
            receive_often()
