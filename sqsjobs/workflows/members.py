"""A batch's part in each member's run."""

from contextlib import AbstractContextManager, nullcontext

from sqsjobs._util import clock
from sqsjobs.core.execute.control_flow import SkipRun
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import Cancelled, Failed, FinalOutcome, Outcome, Skipped
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.events import SkipReason
from sqsjobs.workflows import endings, headers, pages
from sqsjobs.workflows.batches import Batch
from sqsjobs.workflows.loading import Source
from sqsjobs.workflows.pages import PENDING, State
from sqsjobs.workflows.parcels import Json, state, with_state


class Members(Extension):
    """A callback names its batch too, but has no seat in it."""

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        if (member := _member(delivery.envelope)) and (reason := _reason_to_skip(member)):
            raise SkipRun(reason)
        return nullcontext()

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        envelope = outcome.envelope
        if not isinstance(outcome, FinalOutcome) or not (member := _member(envelope)):
            return
        skip_reason = outcome.reason if isinstance(outcome, Skipped) else None
        if isinstance(outcome, Failed):
            reached = State.FAILED
        elif isinstance(outcome, Cancelled) or skip_reason == "batch_cancelled":
            reached = State.SKIPPED
        elif state(envelope, "chain").get("rest"):  # a chain is one member, done at its last step
            return
        else:
            reached = State.DONE
        id, seat = member["id"], member["seat"]
        before, page = pages.mark(id, member["page"], {seat: reached}, member["until"])
        if page[seat] == State.FAILED:
            endings.note_failure(id, envelope.id)
        late = "retried_at" in member or before.get(seat) not in (*PENDING, page[seat])
        if late or not pages.holds(page, PENDING):
            endings.review(id, envelope.id, late=late)

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        if _member(envelope):
            return with_state(envelope, "batch", retried_at=clock.now())
        return envelope


def _member(envelope: Envelope) -> Json | None:
    found = state(envelope, "batch")
    return found if found.keys() >= {"id", "page", "seat", "until"} else None


def _reason_to_skip(member: Json) -> SkipReason | None:
    header = headers.glance(member["id"])
    if header and header.stops(member.get("retried_at", 0)):
        return "batch_cancelled"
    is_done = pages.read(member["id"], member["page"]).get(member["seat"]) == State.DONE
    return "duplicate" if is_done else None


def batch_of(delivery: Delivery) -> Batch | None:
    """Return the batch of which the job is a member or a callback."""
    envelope = delivery.envelope
    id = state(envelope, "batch").get("id")
    if id and "batch" not in delivery.cache:
        source = Source(envelope.id, repeats=True, member=_member(envelope))
        delivery.cache["batch"] = Batch(id, source)
    found: Batch | None = delivery.cache.get("batch")
    return found
