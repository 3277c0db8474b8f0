"""Step 4: from an outcome to a `Settlement`, which says what to send and what to delete.

The runtime's completer carries a settlement out, in batches and outside the job's slot.
"""

from contextlib import suppress

from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message
from sqsjobs.core.execute import follow_ups, requeue
from sqsjobs.core.execute.announce import announce_outcome
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import Failed, Outcome, Released, Retry
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.execute.settlement import NextMessage, Settlement, leave_on_queue
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import CannotWait, PayloadError, SqsJobsError, UnreadableMessage


def settle(delivery: Delivery, outcome: Outcome) -> Settlement:
    """Return what is to become of the delivery's message."""
    if isinstance(outcome, Retry | Released):
        return _run_again_later(delivery, outcome)
    saved = SavedOutcome.of(delivery.envelope)
    if saved and isinstance(outcome, Failed):
        # The job had ended already, so what fails now is its follow-ups.
        return follow_ups.give_up(delivery, saved, outcome.error)
    return follow_ups.finish(delivery, outcome)


def after_refused_send(
    message: Message, refused: NextMessage, error: Exception, connection: Connection
) -> Settlement:
    """Return what a completer is to do when it gives up on a settlement's send.

    This may call the store or the bucket.
    """
    if refused.is_failure_record:
        with suppress(SqsJobsError, UnreadableMessage):
            if Envelope.parse(refused.body).failure:
                return follow_ups.after_refused_record(message, refused.body, error, connection)
    log.error("Message %s stays on its queue. %s", message.id, error)
    return leave_on_queue(error, is_fatal=follow_ups.is_fatal(error))


def _run_again_later(delivery: Delivery, outcome: Retry | Released) -> Settlement:
    try:
        settlement = requeue.until_due(
            delivery.message, outcome.envelope, delivery.given_connection
        )
    except (CannotWait, PayloadError) as error:
        error.__cause__ = outcome.error if isinstance(outcome, Retry) else outcome.waiting_for
        return settle(delivery, Failed(delivery.envelope, error))
    if delivery.started_at:
        for extension in follow_ups.extensions_with_follow_ups(delivery).values():
            try:
                extension.on_outcome(delivery, outcome)
            except SqsJobsError as error:
                log.warning("After a run of job %s: %s", delivery.envelope.id, error)
    announce_outcome(delivery, outcome)
    return settlement
