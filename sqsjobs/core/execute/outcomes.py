"""Every way in which a delivery can end. Events, logs and metrics take their names from these."""

from typing import NamedTuple

from sqsjobs.core.message.envelope import Envelope
from sqsjobs.events import SkipReason


class Done(NamedTuple):
    """The job succeeded."""

    envelope: Envelope


class Retry(NamedTuple):
    """The job spent a try, and runs again at `envelope.due_at`."""

    envelope: Envelope
    error: BaseException


class Released(NamedTuple):
    """The job runs again at `envelope.due_at`, with no try spent."""

    envelope: Envelope
    waiting_for: BaseException | None = None  # Set if it waits for a deploy, or for the store.


class Failed(NamedTuple):
    """The job failed for good."""

    envelope: Envelope
    error: BaseException


class Skipped(NamedTuple):
    """The job is over without having run."""

    envelope: Envelope
    reason: SkipReason


class Cancelled(NamedTuple):
    """The job is over because someone cancelled it."""

    envelope: Envelope


FinalOutcome = Done | Failed | Skipped | Cancelled
Outcome = FinalOutcome | Retry | Released

NAMES: dict[type[Outcome], str] = {
    Done: "done",
    Retry: "retry",
    Released: "released",
    Failed: "failed",
    Skipped: "skipped",
    Cancelled: "cancelled",
}
