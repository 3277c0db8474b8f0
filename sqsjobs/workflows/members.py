"""A batch's part in each member's run."""

from contextlib import AbstractContextManager, nullcontext

from sqsjobs._util import clock
from sqsjobs.core.execute import context
from sqsjobs.core.execute.control_flow import Delete
from sqsjobs.core.execute.decide import Done, Failed
from sqsjobs.core.execute.decode import Delivery
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.workflows import endings, headers, pages
from sqsjobs.workflows.batches import Batch
from sqsjobs.workflows.loading import Source
from sqsjobs.workflows.outages import waiting_out
from sqsjobs.workflows.pages import PENDING, State
from sqsjobs.workflows.parcels import Json, state, with_state


class Members(Extension):
    """A callback names its batch too, but has no seat in it."""

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        if member := _member(delivery.envelope):
            with waiting_out():
                if _is_needless(member):
                    delivery.envelope = with_state(delivery.envelope, "batch", skipped=True)
                    raise Delete
        return self.around_failed(delivery)

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[object]:
        envelope = delivery.envelope
        if id := state(envelope, "batch").get("id"):
            source = Source(envelope.id, repeats=True, member=_member(envelope))
            context.current_job().batch = Batch(id, source)
        return nullcontext()

    def at_end(self, delivery: Delivery, outcome: Done | Failed) -> None:
        envelope = outcome.envelope
        if not (member := _member(envelope)):
            return
        if isinstance(outcome, Failed):
            reached = State.FAILED
        elif member.get("skipped"):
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


def _is_needless(member: Json) -> bool:
    header = headers.glance(member["id"])
    if header and header.stops(member.get("retried_at", 0)):
        return True
    return pages.read(member["id"], member["page"]).get(member["seat"]) == State.DONE
