"""The `sync` connection: sending a job runs it, once, here and now, and its error propagates."""

import time
from collections.abc import Sequence
from contextvars import copy_context
from uuid import uuid4

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Message, Refusals, SendEntry, SendOnly
from sqsjobs.core.definition.base import has_failed_hook
from sqsjobs.core.execute import checkpoints
from sqsjobs.core.execute.announce import announce_outcome
from sqsjobs.core.execute.control_flow import Fail, Unrecognized, Wait
from sqsjobs.core.execute.decide import decide, is_store_outage
from sqsjobs.core.execute.decode import decode
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.follow_ups import extensions_with_follow_ups
from sqsjobs.core.execute.outcomes import Failed, Outcome, Released
from sqsjobs.core.execute.run import run, run_failed_hook
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.core.message.envelope import Envelope


class InlineConnection(SendOnly):
    """There is no queue to come back to, so nothing is retried, postponed or kept."""

    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        for entry in entries:
            body = Envelope.parse(entry.body).replace(due_at=0).dump()
            now = clock.now()
            message = Message(queue, str(uuid4()), "", body, 1, now, now, entry.group)
            copy_context().run(self._process, message)
        return {}

    def _process(self, message: Message) -> None:
        delivery = decode(message, self, RuntimeHooks())
        outcome = _run_once(delivery)
        for extension in extensions_with_follow_ups(delivery).values():
            extension.on_outcome(delivery, outcome)
        announce_outcome(delivery, outcome)
        checkpoints.forget(delivery)
        if isinstance(outcome, Released):
            text = "%s released itself, and will not run again: it ran sync."
            log.warning(text, outcome.envelope.job)
        if isinstance(outcome, Failed):
            if delivery.job_class and has_failed_hook(delivery.job_class):
                run_failed_hook(delivery, outcome.error)
            raise outcome.error


def _run_once(delivery: Delivery) -> Outcome:
    raised = delivery.blocked_by or run(delivery)
    while isinstance(raised, Wait):  # A limit or a lock holds the job back.
        time.sleep(raised.delay)
        raised = run(delivery)
    # The caller cannot be kept waiting for a deploy or for the store, so it gets the error.
    if isinstance(raised, Unrecognized):
        raised = Fail(raised.error)
    elif raised is not None and is_store_outage(raised):
        raised = Fail(raised)
    one_try = delivery.options._replace(tries=1)
    return decide(raised, one_try, delivery.envelope, delivery.started_at, clock.now())
