"""A message's whole path. The worker, the Lambda handler and the test fake all enter here."""

from contextvars import copy_context
from typing import Any, NamedTuple

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message
from sqsjobs.core.execute.decide import decide
from sqsjobs.core.execute.decode import Delivery, decode
from sqsjobs.core.execute.run import run
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.core.execute.settle import Disposition, settle
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import SqsJobsError, UnreadableMessage

TROUBLE_PAUSE = 10


class Earlier(NamedTuple):
    """What a runtime knows of a run of this delivery that it ended, or whose process died."""

    checkpoint: tuple[float, Any] | None
    cause: BaseException | None  # None: it was not the job's fault, so run it again
    seconds: float


def process(
    message: Message,
    connection: Connection | None,
    watch: RuntimeHooks,
    earlier: Earlier | None = None,
) -> Disposition:
    """Run the job, in a context of its own, and store its outcome."""
    try:
        return copy_context().run(_process, message, connection, watch, earlier)
    except SqsJobsError as error:
        log.error("Message %s stays on its queue. %s", message.id, error)
        return Disposition(TROUBLE_PAUSE, str(error))


def _process(
    message: Message, connection: Connection | None, watch: RuntimeHooks, earlier: Earlier | None
) -> Disposition:
    delivery = decode(message, connection, watch)
    happened = (earlier and _recount(delivery, earlier)) or delivery.obstacle
    if happened is None:
        happened = run(delivery)
    now = clock.now()
    outcome = decide(happened, delivery.options, delivery.envelope, delivery.started_at, now)
    return settle(delivery, outcome)


def _recount(delivery: Delivery, earlier: Earlier) -> BaseException | None:
    if earlier.checkpoint:
        delivery.envelope = delivery.envelope.replace(checkpoint=earlier.checkpoint)
    if earlier.cause:
        delivery.started_at, delivery.seconds = clock.now() - earlier.seconds, earlier.seconds
    return earlier.cause


def must_run_alone(message: Message) -> bool:
    """Whether it was redriven, perhaps for taking a whole worker down, and has one more chance."""
    try:
        return '"redrives"' in message.body and Envelope.parse(message.body).redrives == 1
    except UnreadableMessage:
        return False
