"""Running a job id once, however many copies of its message arrive.

A store record says which delivery is running the job, and later that the job is over. A copy that
arrives during the run waits, and one that arrives afterwards is skipped. A job that fails for good
is not marked as over, so that it can be retried from the failed jobs.

A chain of plain jobs must work with SQS alone. So if there is no store, or it cannot be reached,
the job runs without this protection. A job that is known to have a store can wait for it instead.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.core.execute.control_flow import SkipRun, Wait
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.holds import Hold, Renewal
from sqsjobs.core.execute.outcomes import Failed, Outcome, Released, Retry, Skipped
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import MessageState
from sqsjobs.errors import StoreDenied, StoreError, StoreMissing
from sqsjobs.stores import keys

LONGEST_WAIT_S = 900

# The record is None until a run begins, the run's hold while it lasts, and then "over".
_Record = Hold | Literal["over"] | None


class RunOnceState(MessageState):
    """Marks a message whose job id is to run only once."""

    uses_key = "once"


class RunOnce(Extension):
    """Applies to a message with `RunOnceState`. Another extension may also call its methods.

    Args:
        round: The job id runs once for each such number.
        waits_for_store: Whether the job waits through an outage of the store.
    """

    def __init__(self, round: int = 0, waits_for_store: bool = False) -> None:
        self._round = round
        self._waits_for_store = waits_for_store

    @contextmanager
    def around_run(self, delivery: Delivery) -> Iterator[None]:
        record = self._update(delivery, partial(_take_hold, delivery))
        if record is None:
            yield
            return
        if not isinstance(record, Hold):
            raise SkipRun("duplicate")
        if not record.belongs_to(delivery):
            running_for = clock.now() - record.since
            raise Wait(min(max(running_for / 2, 1), LONGEST_WAIT_S))

        renewal = Renewal(record, partial(self._extend_hold, delivery))
        try:
            yield
        finally:
            if not delivery.runtime.was_interrupted:
                renewal.stop()

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        if isinstance(outcome, Retry | Released):
            self._update(delivery, lambda record: None if _is_own(record, delivery) else record)
        elif isinstance(outcome, Failed):
            # A follow-up that was postponed comes in a new delivery, so any hold is released.
            self._update(delivery, lambda record: None if isinstance(record, Hold) else record)
        elif not _was_skipped_without_a_hold(outcome):
            self._update(delivery, lambda record: "over")

    def _extend_hold(self, delivery: Delivery, until: float) -> None:
        def extend(record: _Record) -> _Record:
            if isinstance(record, Hold) and record.belongs_to(delivery):
                return record.replace(until=until)
            return record

        self._update(delivery, extend)

    def _update(self, delivery: Delivery, change: Callable[[_Record], _Record]) -> _Record:
        """Change the job's record and return it. Return None if the store cannot be used."""

        def change_value(value: Any) -> Any:
            changed = change(_parse(value))
            return changed.to_stored() if isinstance(changed, Hold) else changed

        envelope = delivery.envelope
        key = keys.run_once(envelope.id, self._round)
        try:
            store = stores.get("Running a job once")
            return _parse(store.update(key, change_value, keys.RUN_ONCE_TTL))
        except (StoreMissing, StoreDenied):
            return None
        except StoreError as error:
            if self._waits_for_store:
                raise
            log.warning("A second copy of job %s would run too. %s", envelope.id, error)
            return None


def _parse(value: Any) -> _Record:
    if value is None:
        return None
    return "over" if value == "over" else Hold.from_stored(value)


def _take_hold(delivery: Delivery, record: _Record) -> _Record:
    if record is None or (isinstance(record, Hold) and not record.blocks(delivery)):
        return Hold.starting_now(delivery)
    return record


def _is_own(record: _Record, delivery: Delivery) -> bool:
    return isinstance(record, Hold) and record.belongs_to(delivery)


def _was_skipped_without_a_hold(outcome: Outcome) -> bool:
    return isinstance(outcome, Skipped) and outcome.reason in ("duplicate", "batch_cancelled")
