from types import SimpleNamespace

import pytest

from sqsjobs.core.execute.settlement import DELETE, NextMessage, Settlement
from sqsjobs.errors import AccessDenied, Unavailable
from sqsjobs.worker.completer import Completer
from sqsjobs.worker.leases import Leases
from tests.worker.fakes import held

RETRY = Settlement(NextMessage("default", "copy", None, None))


@pytest.fixture
def worker(coordinator, service):
    lost = []
    fifo_endings = []
    leases = Leases(service, 60, coordinator, lost.append)
    completer = Completer(
        service, {}, leases, coordinator, lambda job, hidden_for: fifo_endings.append(hidden_for)
    )

    def step():
        leases.renew()
        completer.flush()

    def hold(count, **options):
        jobs = held(count, **options)
        leases.hold(jobs)
        return jobs

    coordinator.step = step
    return SimpleNamespace(hold=hold, completer=completer, lost=lost, fifo_endings=fifo_endings)


def test_leases_are_renewed_together_after_a_third_of_their_time(coordinator, service, worker):
    worker.hold(7)
    coordinator.run(5)
    worker.hold(8)
    coordinator.run(14)
    assert service.calls == []
    coordinator.run(3)
    assert [len(call.entries) for call in service.made("hide")] == [10, 5]


def test_a_lease_outlives_a_short_outage_and_is_given_up_before_it_ends(
    coordinator, service, worker
):
    [job] = worker.hold(1)
    service.errors["hide"] = Unavailable("down")
    coordinator.run(50)
    assert worker.lost == []
    coordinator.run(6)
    assert worker.lost == [job]


def test_deletes_share_requests_and_a_lone_one_is_not_kept_waiting(coordinator, service, worker):
    for job in worker.hold(25):
        worker.completer.complete(job, DELETE)
        coordinator.run(0.001)
    coordinator.run(0.2)
    assert [len(call.entries) for call in service.made("delete")] == [1, 10, 10, 4]
    assert worker.completer.pending == 0


def test_fifo_deletes_gather_only_while_another_is_on_its_way(coordinator, service, worker):
    for number in range(9):
        [job] = worker.hold(1, queue="orders.fifo", group=f"group-{number}")
        worker.completer.complete(job, DELETE)
        coordinator.run(0.001)
    coordinator.run(0.03)
    assert [len(call.entries) for call in service.made("delete")] == [1, 8]
    assert worker.fifo_endings == [None] * 9


def test_the_original_is_kept_and_renewed_until_its_copy_is_sent(coordinator, service, worker):
    service.errors["send"] = Unavailable("down")
    worker.completer.complete(*worker.hold(1), RETRY)
    coordinator.run(100)
    assert service.made("hide") and not service.made("delete")
    service.errors.clear()
    coordinator.run(3)
    assert [call.action for call in service.calls if call.action != "hide"][-2:] == [
        "send",
        "delete",
    ]


def test_no_copy_is_sent_once_the_lease_is_lost(coordinator, service, worker):
    service.errors.update(send=Unavailable("down"), hide=Unavailable("down"))
    worker.completer.complete(*worker.hold(1), RETRY)
    coordinator.run(60)
    service.errors.clear()
    service.calls.clear()
    coordinator.run(10)
    assert service.calls == [] and worker.completer.pending == 0


def test_a_hide_waits_for_a_renewal_that_could_overwrite_it(coordinator, service, worker):
    [job] = worker.hold(1)
    service.latency = 5
    coordinator.run(22)
    worker.completer.complete(job, Settlement(hide_for=300))
    coordinator.run(10)
    renewal, hide = service.made("hide")
    assert hide.entries == [(job.message.handle, 300)] and hide.at > renewal.at + 4.9


def test_a_delete_is_repeated_through_an_outage_and_a_denial_stops_the_worker(
    coordinator, service, worker
):
    service.errors["delete"] = Unavailable("down")
    worker.completer.complete(*worker.hold(1), DELETE)
    coordinator.run(30)
    assert worker.completer.pending == 1 and not coordinator.errors
    service.errors["delete"] = AccessDenied("no")
    coordinator.run(3)
    assert worker.completer.pending == 0 and isinstance(coordinator.errors[0], AccessDenied)
