"""Step 4: make the outcome durable. The next state is always written before the old is deleted."""

import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sqsjobs import events
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message, QueueInfo, is_fifo, short_name
from sqsjobs.core.dispatch import send
from sqsjobs.core.execute import dead_letters, fifo
from sqsjobs.core.execute.announce import log_job
from sqsjobs.core.execute.decide import Done, Failed, Outcome, Released, Retry
from sqsjobs.core.execute.decode import Delivery, open_envelope
from sqsjobs.core.execute.run import run_failed_hook
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import CannotWait, PayloadError, ServiceError, SqsJobsError, UnreadableMessage

T = TypeVar("T")

_EVENTS = {
    Done: events.JobDone,
    Released: events.JobReleased,
    Retry: events.JobRetrying,
    Failed: events.JobFailed,
}


class Disposition(NamedTuple):
    """What the runtime has left to do with the original message."""

    hide_for: int | None = None  # None: delete it
    trouble: str = ""  # why no outcome could be stored


DELETE = Disposition()


def settle(delivery: Delivery, outcome: Outcome) -> Disposition:
    if isinstance(outcome, Retry | Released):
        try:
            disposition = _patiently(delivery, _wait, delivery, outcome.envelope)
        except (CannotWait, PayloadError) as refusal:
            refusal.__cause__ = outcome.error if isinstance(outcome, Retry) else outcome.lacking
            return settle(delivery, Failed(delivery.envelope, refusal))
        announce(delivery, outcome)
        return disposition
    if isinstance(outcome, Failed):
        _patiently(delivery, dead_letters.record, delivery.message, *outcome, delivery.connection)
    conclude(delivery, outcome)
    return DELETE


def conclude(delivery: Delivery, outcome: Done | Failed) -> None:
    """Tell the features, the listeners and the job itself that it is over."""
    for feature in delivery.features:
        _patiently(delivery, feature.at_end, delivery, outcome)
    announce(delivery, outcome)
    if isinstance(outcome, Failed):
        run_failed_hook(delivery, outcome.error)


def announce(delivery: Delivery, outcome: Outcome) -> None:
    envelope, message = delivery.envelope, delivery.message
    if isinstance(outcome, Released):
        if outcome.lacking is not None:
            log.warning("Job %s waits for a deploy. %s", envelope.id, outcome.lacking)
        if not delivery.started_at:  # it has only gone round
            return
    due_at = envelope.due_at or envelope.queued_at or message.sent_at
    waits, ended_at = isinstance(outcome, Retry | Released), delivery.started_at + delivery.seconds
    event = _EVENTS[type(outcome)](
        id=envelope.id,
        job=envelope.job,
        queue=short_name(message.queue),
        attempts=envelope.failures + 1,
        seconds=delivery.seconds,
        waited=max(delivery.started_at - due_at, 0),
        delay=max(outcome.envelope.due_at - ended_at, 0) if waits else 0,
        error=getattr(outcome, "error", None),
    )
    try:
        log_job(event)
    except Exception:  # Lambda's log handler lets out what formatting an odd error raises
        log.error("Job %s: its outcome is stored, but could not be logged.", event.id)
    events.emit(event)
    delivery.watch.settled(event)


def needs_copy(message: Message, limits: QueueInfo, checkpoint: object = None) -> bool:
    """Whether a message that goes back unrun must do so as a copy, and not just be shown again."""
    worn = message.receives >= limits.max_receives // 2
    return (worn or bool(checkpoint)) and not is_fifo(message.queue)


def hand_back_as_copy(
    message: Message, connection: Connection, checkpoint: tuple[float, Any] | None = None
) -> Disposition:
    """Send it afresh, so that redrive does not count what was none of its doing."""
    try:
        envelope = open_envelope(message)
        _send_copy(
            message, envelope.replace(checkpoint=checkpoint or envelope.checkpoint), connection
        )
    except (SqsJobsError, UnreadableMessage):
        return Disposition(0)
    return DELETE


def _wait(delivery: Delivery, envelope: Envelope) -> Disposition:
    if is_fifo(delivery.message.queue):
        return Disposition(fifo.hold(delivery.message, envelope, delivery.connection))
    _send_copy(delivery.message, envelope, delivery.connection)
    return DELETE


def _send_copy(message: Message, envelope: Envelope, connection: Connection) -> None:
    send.post(connection, message.queue, packing.refit(envelope, connection, message.queue))


def _patiently(delivery: Delivery, step: Callable[..., T], *arguments: object) -> T:
    """Giving up means running the job again, so an outage is sat out while the runtime allows."""
    deadline, pause = time.monotonic() + delivery.watch.patience, 0.1
    while True:
        try:
            return step(*arguments)
        except ServiceError as error:
            if time.monotonic() + pause > deadline:
                raise
            log.warning("Job %s: its outcome is not stored yet. %s", delivery.envelope.id, error)
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 3)
