import itertools

import pytest

from sqsjobs.errors import AccessDenied, Unavailable
from sqsjobs.worker.config import Config
from sqsjobs.worker.poller import Poller


@pytest.fixture
def poll(coordinator, service):
    """Start polling for a worker that finishes each job at once. Gives the queue of each."""

    def start(*queues, room=400, **options):
        received = []
        poller = Poller(
            service,
            Config(queues=queues, processes=1, **options),
            coordinator,
            lambda messages: received.extend(message.queue for message in messages),
            round_trip=lambda: service.latency,
            known_empty=[queue for queue in queues if not service.depth[queue]],
        )
        coordinator.step = lambda: poller.refill(room, 1)
        return poller, received

    return start


def test_an_idle_queue_costs_three_polls_a_minute(coordinator, service, poll):
    poll("default")
    coordinator.run(60)
    assert [call.wait for call in service.calls] == [20, 20, 20]


@pytest.mark.parametrize("latency", [0.005, 0.2, 1])
@pytest.mark.parametrize("per_receive", [1, 3, 10])
def test_priority_holds_at_any_receive_size_and_latency(
    coordinator, service, poll, latency, per_receive
):
    service.latency = latency
    service.most_per_receive = per_receive
    service.depth.update(high=600, low=600)
    _, received = poll("high", "low")
    coordinator.run(70)
    assert received == ["high"] * 600 + ["low"] * 600


def test_sparse_receives_are_made_up_for_with_more_polls(coordinator, service, poll):
    service.most_per_receive = 1
    service.depth["default"] = 600
    _, received = poll("default")
    coordinator.run(40 * service.latency)
    assert len(received) == 600


def test_empty_queues_never_slow_a_busy_one(coordinator, service, poll):
    service.latency = 0.2
    service.depth["last"] = 10**6
    _, received = poll(*(f"empty-{number}" for number in range(49)), "last", room=20)
    coordinator.run(45)
    times = [call.at for call in service.calls if call.queue == "last"]
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 0.21
    assert len(received) >= 20 * (45 / 0.2 - 3)


def test_a_job_on_an_earlier_queue_is_received_while_a_later_one_is_busy(
    coordinator, service, poll
):
    service.depth["low"] = 10**6
    _, received = poll("high", "low", room=10)
    coordinator.run(1)
    service.depth["high"] = 1
    coordinator.run(0.1)
    assert "high" in received


def test_only_a_longer_poll_confirms_that_a_queue_is_empty(coordinator, service, poll):
    service.depth["default"] = 1
    began = coordinator.now()
    poller, _ = poll("default", stop_when_empty=True, brief_polls=True)
    coordinator.run(1.5)
    assert not poller.all_empty_since(began)
    coordinator.run(2)
    assert poller.all_empty_since(began)


def test_an_outage_slows_the_polls_and_a_denial_stops_the_worker(coordinator, service, poll):
    service.errors["receive"] = Unavailable("down")
    poller, _ = poll("default")
    coordinator.run(60)
    assert 10 < len(service.calls) < 40 and poller.is_failing and not coordinator.errors
    service.errors["receive"] = AccessDenied("no")
    coordinator.run(6)
    assert isinstance(coordinator.errors[0], AccessDenied)
