"""What every connection must do."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sqsjobs.connections.base import SendEntry
from sqsjobs.errors import ServiceError

QUEUE = "contract"


@pytest.fixture(autouse=True)
def provisioned(connection):
    connection.provision(QUEUE)


def take(connection, queue=QUEUE, wait=0, lease=30, limit=10):
    return connection.receive(queue, limit=limit, wait=wait, lease=lease)


def counts(connection):
    info = connection.describe(QUEUE)
    return info.visible, info.in_flight, info.delayed


def test_a_message_comes_back_as_it_was_sent(connection):
    assert connection.send(QUEUE, [SendEntry('{"é": "😀"}', group="tenant-7")]) == {}
    [message] = take(connection)
    assert (message.queue, message.body, message.group) == (QUEUE, '{"é": "😀"}', "tenant-7")
    assert message.receives == 1
    assert time.time() - 30 < message.sent_at <= message.received_at + 0.001


def test_a_lease_hides_a_message_until_it_ends(connection):
    connection.send(QUEUE, [SendEntry("a")])
    [first] = take(connection, lease=2)
    assert take(connection) == []
    [second] = take(connection, wait=10)
    assert (second.id, second.receives) == (first.id, 2)


def test_a_deleted_message_is_gone_and_deleting_twice_is_harmless(connection):
    connection.send(QUEUE, [SendEntry("a"), SendEntry("b")])
    handles = [message.handle for message in take(connection)]
    assert connection.delete(QUEUE, handles) == connection.delete(QUEUE, handles) == {}
    assert counts(connection) == (0, 0, 0)


def test_hiding_replaces_what_is_left_of_the_lease(connection):
    connection.send(QUEUE, [SendEntry("a")])
    [message] = take(connection, lease=600)
    assert connection.hide(QUEUE, [(message.handle, 0)]) == {}
    assert [each.id for each in take(connection)] == [message.id]


def test_an_outdated_handle_cannot_renew_and_does_not_spoil_its_batch(connection):
    connection.send(QUEUE, [SendEntry("a")])
    [old] = take(connection)
    connection.hide(QUEUE, [(old.handle, 0)])
    [new] = take(connection)
    refused = connection.hide(QUEUE, [(new.handle, 60), (old.handle, 0)])
    assert {index: type(error) for index, error in refused.items()} == {1: ServiceError}
    assert take(connection) == []


def test_a_delay_holds_a_message_back(connection):
    sent_at = time.time()
    connection.send(QUEUE, [SendEntry("a", delay=1.5)])
    assert counts(connection) == (0, 0, 1)
    assert len(take(connection, wait=10)) == 1
    assert time.time() - sent_at >= 1.5


def test_counts_the_limit_and_clearing(connection):
    connection.send(QUEUE, [SendEntry(str(n)) for n in range(5)] + [SendEntry("late", delay=60)])
    assert len(take(connection, limit=2)) == 2
    assert counts(connection) == (3, 2, 1)
    connection.clear(QUEUE)
    assert counts(connection) == (0, 0, 0)


def test_the_dead_letter_queue_is_a_queue_and_provisioning_again_changes_nothing(connection):
    dead_letters = connection.dead_letters(QUEUE)
    connection.send(dead_letters, [SendEntry("dead")])
    assert connection.provision(QUEUE) is False
    assert take(connection) == []
    assert [message.body for message in take(connection, dead_letters)] == ["dead"]


def test_racing_receivers_never_share_a_message(connection):
    for start in range(0, 200, 10):
        connection.send(QUEUE, [SendEntry(str(n)) for n in range(start, start + 10)])

    def drain(_):
        return [m.body for batch in iter(lambda: take(connection, limit=3), []) for m in batch]

    with ThreadPoolExecutor(8) as pool:
        bodies = [body for found in pool.map(drain, range(8)) for body in found]
    assert sorted(map(int, bodies)) == list(range(200))


def test_a_mark_is_kept_for_its_own_app_and_can_be_replaced(connection):
    if not connection.shared:
        pytest.skip("No other app can reach these queues.")
    connection.provision("bulk")
    assert connection.marks(":ours") == {}
    for packages in ([], ["billing", "shop"]):
        connection.mark("bulk", ":ours", packages)
        assert connection.marks(":ours") == {"bulk": packages}
    assert connection.marks(":theirs") == {}
