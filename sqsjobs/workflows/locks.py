"""A run's hold on something: it has an owner and an expiry, and passes to the owner's next run."""

from typing import TypedDict

from sqsjobs._util import clock
from sqsjobs.core.execute.delivery import Delivery

SLACK = 30  # a run that ignores its timeout is killed after the worker's grace


class Hold(TypedDict):
    job: str
    message: str
    receives: int
    failures: int
    queued: list[float]
    since: float
    until: float


def hold(delivery: Delivery) -> Hold:
    envelope, now = delivery.envelope, clock.now()
    return Hold(
        job=envelope.id,
        message=delivery.message.id,
        receives=delivery.message.receives,
        failures=envelope.failures,
        queued=[envelope.queued_at, envelope.due_at],
        since=now,
        until=now + delivery.options.timeout + SLACK,
    )


def is_own(held: Hold, delivery: Delivery) -> bool:
    return (held["message"], held["receives"]) == (delivery.message.id, delivery.message.receives)


def binds(held: Hold, delivery: Delivery) -> bool:
    """Whether the holder may still be running. A second copy of the same job waits for it too."""
    message, envelope = delivery.message, delivery.envelope
    if held["until"] <= clock.now():
        return False
    if held["job"] != envelope.id:
        return True
    redelivered = held["message"] == message.id
    retried = envelope.failures > held["failures"]
    unchanged = held["queued"] == [envelope.queued_at, envelope.due_at]
    handed_back = unchanged and message.sent_at > held["since"]
    return not (redelivered or retried or handed_back)
