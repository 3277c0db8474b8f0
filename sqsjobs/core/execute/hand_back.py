"""Giving back a message that a runtime holds and will not finish.

That happens when a worker stops or has taken too much, when Lambda's deadline is near, and when a
message is not due yet. None of the app's code runs here, so a runtime calls this itself.
"""

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message, QueueInfo, is_fifo
from sqsjobs.core.execute import follow_ups, requeue
from sqsjobs.core.execute.decide import decide
from sqsjobs.core.execute.decode import decode, open_envelope
from sqsjobs.core.execute.outcomes import Failed
from sqsjobs.core.execute.runtime_hooks import PreviousRun, RuntimeHooks
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.execute.settlement import MAKE_VISIBLE, Settlement
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import CannotWait, SqsJobsError, UnreadableMessage


def is_early(message: Message) -> bool:
    """Whether the message is not due yet, and so need not enter a job process."""
    if '"due_at"' not in message.body or is_fifo(message.queue):
        return False
    try:
        return Envelope.parse(message.body).due_at > clock.now()
    except UnreadableMessage:
        return False


def can_simply_reappear(message: Message, limits: QueueInfo, previous: PreviousRun) -> bool:
    """Whether it is enough to make the message visible again, without calling `hand_back`."""
    if previous.error or previous.state.saved_outcome:
        return False
    if is_fifo(message.queue):
        return True
    # A copy starts SQS's receive count again, so that deploys cannot get a job dead-lettered.
    is_near_redrive = message.receives >= limits.max_receives // 2
    return not (is_near_redrive or previous.state.checkpoint)


def hand_back(message: Message, connection: Connection, previous: PreviousRun) -> Settlement:
    """Return the settlement that puts the message back, with all that `previous` knows of it.

    No try is spent, unless the job is charged with a timeout or a crash. This may block on a call
    to SQS, the store or the bucket.
    """
    try:
        if previous.state.saved_outcome:
            saved = SavedOutcome.model_validate(previous.state.saved_outcome)
            envelope = decode(message, connection, RuntimeHooks(), previous.state).envelope
            return requeue.for_follow_ups(message, envelope, saved, connection)
        if previous.error:
            return _charge(message, connection, previous, previous.error)
        if is_fifo(message.queue):
            return MAKE_VISIBLE
        envelope = previous.state.applied_to(open_envelope(message))
        return requeue.send_copy(message, envelope, connection)
    except (SqsJobsError, UnreadableMessage, CannotWait):
        return MAKE_VISIBLE


def _charge(
    message: Message, connection: Connection, previous: PreviousRun, error: BaseException
) -> Settlement:
    delivery = decode(message, connection, RuntimeHooks(), previous.state)
    now = clock.now()
    outcome = decide(error, delivery.options, delivery.envelope, now - previous.seconds, now)
    if isinstance(outcome, Failed):
        return follow_ups.record_and_postpone(delivery, outcome)
    log.warning("Job %s will be retried. %s", delivery.envelope.id, error)
    return requeue.until_due(message, outcome.envelope, connection)
