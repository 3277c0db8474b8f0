"""A message's whole path. The worker, the Lambda handler and the test fake all enter here."""

from contextvars import copy_context
from typing import Any, NamedTuple

from sqsjobs import clock
from sqsjobs.connections.base import Connection, Message
from sqsjobs.core.decide import decide
from sqsjobs.core.decode import Delivery, decode
from sqsjobs.core.run import run
from sqsjobs.core.settle import Disposition, settle
from sqsjobs.core.watch import Watch
from sqsjobs.envelope import Envelope
from sqsjobs.errors import SqsJobsError, UnreadableMessage
from sqsjobs.logs import log

TROUBLE_PAUSE = 10


class Earlier(NamedTuple):
    """What a runtime knows of a run of this delivery that it ended, or whose process died."""

    checkpoint: tuple[float, Any] | None
    cause: BaseException | None  # None: it was not the job's fault, so run it again
    seconds: float


def process(
    message: Message, connection: Connection | None, watch: Watch, earlier: Earlier | None = None
) -> Disposition:
    """Run the job, in a context of its own, and store its outcome."""
    try:
        return copy_context().run(_process, message, connection, watch, earlier)
    except SqsJobsError as error:
        log.error("Message %s stays on its queue. %s", message.id, error)
        return Disposition(TROUBLE_PAUSE, str(error))


def _process(
    message: Message, connection: Connection | None, watch: Watch, earlier: Earlier | None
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
        delivery.envelope = delivery.envelope.but(checkpoint=earlier.checkpoint)
    if earlier.cause:
        delivery.started_at, delivery.seconds = clock.now() - earlier.seconds, earlier.seconds
    return earlier.cause


def must_run_alone(message: Message) -> bool:
    """Whether it was redriven, perhaps for taking a whole worker down, and has one more chance."""
    try:
        return '"redrives"' in message.body and Envelope.parse(message.body).redrives == 1
    except UnreadableMessage:
        return False
