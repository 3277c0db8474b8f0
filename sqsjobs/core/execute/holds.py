"""A run's hold on a lock. `WithoutOverlapping` and the run-once extension keep these in the store.

A hold must last for as long as any of the run's work may be going on. It is taken for the longest
time that the runtime should let the run's process live. In case the process lives longer, a thread
renews the hold until it is released or the process dies. If the store is out when the hold is to be
released, the same thread releases it later.

If the holder's host dies, nothing releases the hold. Other jobs then wait until it expires, but the
same job's next run takes it over at once.
"""

import threading
import time
from collections.abc import Callable
from typing import Self

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs._util.process_cache import once_per_process
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.stored_names import stored_names
from sqsjobs.errors import SqsJobsError
from sqsjobs.stores.records import StoredModel

MARGIN_S = 30  # A hold outlasts its run's time limit, and each renewal, by this much.
RENEW_WITH_S_LEFT = 20
CHECK_EVERY_S = 1


class Hold(StoredModel):
    """Which delivery of which job holds a lock, and until when."""

    model_config = stored_names(job_id="job", message_id="message", queued_and_due_at="queued")

    job_id: str
    message_id: str
    receives: int
    failures: int
    queued_and_due_at: tuple[float, float]
    since: float
    until: float

    @classmethod
    def starting_now(cls, delivery: Delivery) -> Self:
        """Return a new hold for a run that is about to begin."""
        envelope = delivery.envelope
        now = clock.now()
        return cls(
            job_id=envelope.id,
            message_id=delivery.message.id,
            receives=delivery.message.receives,
            failures=envelope.failures,
            queued_and_due_at=(envelope.queued_at, envelope.due_at),
            since=now,
            until=now + delivery.options.timeout + delivery.runtime.grace + MARGIN_S,
        )

    def belongs_to(self, delivery: Delivery) -> bool:
        """Whether this very delivery took the hold, in this process or an earlier one."""
        message = delivery.message
        return self.message_id == message.id and self.receives == message.receives

    def blocks(self, delivery: Delivery) -> bool:
        """Whether the holder may still be running, so that this delivery has to wait.

        The holder's own next run does not wait. A second copy of the holder's message does.
        """
        message = delivery.message
        envelope = delivery.envelope
        if self.until <= clock.now():
            return False
        if self.job_id != envelope.id:
            return True
        was_redelivered = self.message_id == message.id
        was_retried = envelope.failures > self.failures
        # A copy that was handed back keeps `queued_at`. A second dispatch has a new one.
        has_same_times = self.queued_and_due_at == (envelope.queued_at, envelope.due_at)
        was_handed_back = has_same_times and message.sent_at > self.since
        return not (was_redelivered or was_retried or was_handed_back)


class Renewal:
    """Keeps one hold from expiring, from now until `stop` is called or this process dies.

    Args:
        hold: The hold as it was written.
        extend: Writes a later `until` to the store, if the hold is still there. It is called on
            another thread, outside the job's context.
    """

    def __init__(self, hold: Hold, extend: Callable[[float], object]) -> None:
        self._hold = hold
        self._extend = extend
        _periodic_calls().add(self.renew_if_due)

    def stop(self) -> None:
        """Renew the hold no more."""
        _periodic_calls().discard(self.renew_if_due)

    def renew_if_due(self) -> None:
        """Extend the hold if it is close to expiring."""
        now = clock.now()
        if self._hold.until - now > RENEW_WITH_S_LEFT:
            return
        try:
            self._extend(now + MARGIN_S)
        except SqsJobsError as error:
            log.warning("A lock of job %s could not be renewed. %s", self._hold.job_id, error)
        else:
            self._hold = self._hold.replace(until=now + MARGIN_S)


def release_later(release: Callable[[], object], give_up_at: float) -> None:
    """Call `release` on another thread until the store lets it through, or the hold has expired."""

    def attempt() -> None:
        try:
            release()
        except SqsJobsError:
            if clock.now() < give_up_at:
                return
        _periodic_calls().discard(attempt)

    _periodic_calls().add(attempt)


@once_per_process
def _periodic_calls() -> set[Callable[[], None]]:
    """Return the functions that this process calls every second, on a thread that this starts."""
    calls: set[Callable[[], None]] = set()

    def call_for_ever() -> None:
        while True:
            time.sleep(CHECK_EVERY_S)
            for call in calls.copy():
                call()

    threading.Thread(target=call_for_ever, name="sqsjobs-holds", daemon=True).start()
    return calls
