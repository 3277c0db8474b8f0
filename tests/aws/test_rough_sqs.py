"""Provisioning and sending when SQS is slow to show changes, or limits the rate of calls."""

import time

import pytest

from sqsjobs.aws.errors import Throttled
from sqsjobs.connections import sqs as sqs_module
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.errors import QueueNotFound
from tests.support.app import Scripted


@pytest.mark.parametrize("before", ["missing", "old", "just created"])
def test_a_queue_can_be_used_as_soon_as_provision_returns(site, before):
    site.sqs.configure(settle_s=0.3)
    if before != "missing":
        site.sqs.call("CreateQueue", QueueName="mail")
    if before == "old":
        time.sleep(0.3)
    assert SqsConnection().provision("mail")
    # A worker's first calls, on a connection that remembers nothing.
    worker = SqsConnection()
    assert worker.describe(worker.dead_letters("mail")).retention == 14 * 86_400
    assert not worker.provision("mail")


def test_provision_names_the_permission_when_it_cannot_find_what_it_made(site, monkeypatch):
    monkeypatch.setattr(sqs_module, "NEW_QUEUE_TIMEOUT_S", 0.1)
    site.sqs.configure(deny=["GetQueueUrl"])
    with pytest.raises(QueueNotFound, match=r"was created.*Allow sqs:GetQueueUrl"):
        site.provision("mail")


def test_a_new_fifo_queue_is_not_throttled_and_deduplicates_within_a_group(site):
    site.provision("ledger.fifo")
    site.sqs.configure(fifo_calls=1)
    for group in "aab":
        Scripted().dispatch(queue="ledger.fifo", group=group, deduplication_id="same")
    assert [body["group"] for body in site.sqs.bodies("ledger.fifo")] == ["a", "b"]
    assert not site.sqs.count("error:RequestThrottled")


@pytest.fixture
def old_fifo_queue(site, monkeypatch):
    """A FIFO queue that is not in high-throughput mode, and a boto3 that retries at once."""
    site.sqs.configure(settle_s=0)
    site.sqs.call("CreateQueue", QueueName="old.fifo", Attributes={"FifoQueue": "true"})
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    return "old.fifo"


def test_a_throttled_dispatch_waits_and_keeps_its_order(site, old_fifo_queue):
    site.sqs.configure(fifo_calls=5)
    for number in range(9):
        Scripted(key=str(number)).dispatch(queue=old_fifo_queue)
    assert [body["data"]["key"] for body in site.sqs.bodies(old_fifo_queue)] == list("012345678")
    assert site.sqs.count("error:RequestThrottled") >= 3


def test_throttling_that_does_not_end_is_reported(site, old_fifo_queue, monkeypatch):
    monkeypatch.setattr(sqs_module, "THROTTLED_SEND_TIMEOUT_S", 0.1)
    site.sqs.configure(fifo_calls=0.5)  # The quota never reaches one whole call.
    with pytest.raises(Throttled, match=r"sqsjobs doctor.*RequestThrottled"):
        Scripted().dispatch(queue=old_fifo_queue)
    assert site.sqs.size(old_fifo_queue) == 0
