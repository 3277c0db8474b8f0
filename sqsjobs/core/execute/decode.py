"""Step 1: from a message to a job that is due, or to the reason why it cannot run.

The payload stays packed until the run, so that a process which dies while unpacking it is known to
have been working on this job.
"""

from sqsjobs._util import clock
from sqsjobs.connections.base import Connection, Message, is_fifo
from sqsjobs.core import extensions
from sqsjobs.core.definition import registry
from sqsjobs.core.execute import fifo, redrive
from sqsjobs.core.execute.control_flow import ControlFlow, Fail, Unrecognized, Wait
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.runtime_hooks import NO_STATE, RunState, RuntimeHooks
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.message.envelope import UNREADABLE, VERSION, Envelope
from sqsjobs.errors import Redriven, UnknownJob, UnreadableMessage


def decode(
    message: Message,
    connection: Connection | None,
    runtime: RuntimeHooks,
    state: RunState = NO_STATE,
) -> Delivery:
    """Read a message. `state` is what an earlier process had gained from this same delivery."""
    blocked_by: ControlFlow | None = None
    try:
        envelope = open_envelope(message)
    except UnreadableMessage as error:
        envelope = wrap_unreadable(message)
        blocked_by = Fail(error)
    if message.receives > 1 and is_fifo(message.queue):
        envelope = fifo.with_stored_progress(message, envelope)

    delivery = Delivery(message, connection, runtime, state.applied_to(envelope))
    delivery.notes.update(state.notes or {})
    is_too_new = _needs_newer_release(delivery.envelope)
    if not is_too_new:
        delivery.job_class = registry.find(envelope.job)
    if delivery.job_class:
        delivery.options = registry.options_of(delivery.job_class)
    if blocked_by and not SavedOutcome.of(delivery.envelope):
        delivery.blocked_by = blocked_by
    else:
        delivery.blocked_by = _reason_not_to_run(delivery, is_too_new)
    return delivery


def open_envelope(message: Message) -> Envelope:
    """Parse a message's body, or raise UnreadableMessage."""
    envelope = Envelope.parse(message.body)
    if envelope.id and (envelope.group or envelope.v or not message.group):
        return envelope
    # Another service sent this. A copy would lose SQS's id and group, so they go into the body.
    group = envelope.group or message.group
    return envelope.replace(v=envelope.v or VERSION, id=envelope.id or message.id, group=group)


def wrap_unreadable(message: Message) -> Envelope:
    """Return an envelope that holds a body which is no job message."""
    data = {"body": message.body}
    return Envelope(v=VERSION, id=message.id, job=UNREADABLE, group=message.group, data=data)


def _needs_newer_release(envelope: Envelope) -> bool:
    for name in envelope.uses or ():
        if name != SavedOutcome.uses_key and not extensions.is_registered(name):
            return True
    return envelope.v > VERSION


def _reason_not_to_run(delivery: Delivery, is_too_new: bool) -> ControlFlow | None:
    envelope = delivery.envelope
    early_by = envelope.due_at - clock.now()
    if early_by > 0:
        return Wait(early_by)
    if is_too_new:
        return Unrecognized(UnknownJob(f"{envelope.job} needs a newer sqsjobs. Upgrade it here."))
    if not delivery.job_class and not SavedOutcome.of(envelope):  # Follow-ups need no class.
        advice = "Check SQSJOBS_APP, or list its old name in former_names."
        return Unrecognized(UnknownJob(f"There is no job named {envelope.job}. {advice}"))
    if redrive.must_fail(envelope):
        return Fail(Redriven("It was redriven twice: it seems to take down the whole worker."))
    return None
