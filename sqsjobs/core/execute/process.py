"""A message's whole path. The worker, the Lambda handler and the test fake all enter here."""

from contextvars import copy_context

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message
from sqsjobs.core.execute import follow_ups
from sqsjobs.core.execute.decide import decide
from sqsjobs.core.execute.decode import decode
from sqsjobs.core.execute.run import run
from sqsjobs.core.execute.runtime_hooks import NO_PREVIOUS_RUN, PreviousRun, RuntimeHooks
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.execute.settle import settle
from sqsjobs.core.execute.settlement import Settlement, leave_on_queue
from sqsjobs.errors import SqsJobsError


def process(
    message: Message,
    connection: Connection | None,
    runtime: RuntimeHooks,
    previous: PreviousRun = NO_PREVIOUS_RUN,
) -> Settlement:
    """Take a message through its job's run, in a context of its own.

    Args:
        message: What was received.
        connection: Where it came from. None stands for the default connection.
        runtime: How the caller keeps time, and stops a run.
        previous: What became of this delivery in an earlier process.

    Returns:
        What the caller's completer has to send, delete or hide.
    """
    try:
        return copy_context().run(_process, message, connection, runtime, previous)
    except SqsJobsError as error:
        log.error("Message %s stays on its queue. %s", message.id, error)
        return leave_on_queue(error)


def _process(
    message: Message, connection: Connection | None, runtime: RuntimeHooks, previous: PreviousRun
) -> Settlement:
    delivery = decode(message, connection, runtime, previous.state)
    saved = SavedOutcome.of(delivery.envelope)
    raised: BaseException | None = delivery.blocked_by
    if previous.error:
        raised = previous.error
        delivery.started_at = clock.now() - previous.seconds
        delivery.seconds = previous.seconds

    will_run = raised is None and not saved
    runtime.starting(delivery.options.timeout if will_run else None)
    if will_run:
        raised = run(delivery)
    elif saved and raised is None:
        return follow_ups.resume(delivery, saved)

    outcome = decide(raised, delivery.options, delivery.envelope, delivery.started_at, clock.now())
    return settle(delivery, outcome)
