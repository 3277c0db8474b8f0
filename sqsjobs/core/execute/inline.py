"""The `sync` connection: sending a job runs it, once, here and now, and its error propagates."""

import time
from collections.abc import Sequence
from contextvars import copy_context
from uuid import uuid4

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Message, Refusals, SendEntry, SendOnly
from sqsjobs.core.execute.control_flow import Fail, Release, Unrecognized, Wait
from sqsjobs.core.execute.decide import Done, Failed, Released, decide
from sqsjobs.core.execute.decode import decode
from sqsjobs.core.execute.run import run
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.core.execute.settle import announce, conclude
from sqsjobs.core.message.envelope import Envelope


class InlineConnection(SendOnly):
    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        for entry in entries:
            body, now = Envelope.parse(entry.body).replace(due_at=0).dump(), clock.now()
            message = Message(queue, str(uuid4()), "", body, 1, now, now, entry.group)
            copy_context().run(self._run, message)
        return {}

    def _run(self, message: Message) -> None:
        delivery = decode(message, self, RuntimeHooks())
        happened = delivery.obstacle or run(delivery)
        while isinstance(happened, Wait) and not isinstance(happened, Release):
            time.sleep(happened.delay)  # for a limit or a lock: there is no queue to wait on
            happened = run(delivery)
        if isinstance(happened, Unrecognized):
            happened = Fail(happened.error)
        one_try = delivery.options._replace(tries=1)
        outcome = decide(happened, one_try, delivery.envelope, delivery.started_at, clock.now())
        if isinstance(outcome, Done | Failed):
            conclude(delivery, outcome)
        elif isinstance(outcome, Released):
            announce(delivery, outcome)
            log.warning("%s released itself, and will not run again: it ran sync.", outcome[0].job)
        if isinstance(outcome, Failed):
            raise outcome.error
