"""The rule for a message that the queue gave up on, because no delivery of it was ever settled.

Such a job may be taking its whole worker down. The sweep of failed jobs queues it again, and counts
that in `redrives`. The first time, it runs in a process of its own. The second time it is failed
without a run, so that `failed()` is called and its chain or batch hears of it.
"""

from sqsjobs.connections.base import Message
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import UnreadableMessage

_LAST_REDRIVE = 2


def may_be_queued_again(envelope: Envelope) -> bool:
    """Whether the sweep is to queue this redriven message again."""
    return envelope.redrives < _LAST_REDRIVE


def queued_again(envelope: Envelope) -> Envelope:
    """Return the envelope with which the sweep queues a redriven message again."""
    return envelope.replace(redrives=envelope.redrives + 1)


def must_fail(envelope: Envelope) -> bool:
    """Whether the job has had its last chance."""
    return envelope.redrives >= _LAST_REDRIVE


def must_run_alone(message: Message) -> bool:
    """Whether this is the job's last chance."""
    if '"redrives"' not in message.body:  # This spares nearly every message the parsing.
        return False
    try:
        return 0 < Envelope.parse(message.body).redrives < _LAST_REDRIVE
    except UnreadableMessage:
        return False
