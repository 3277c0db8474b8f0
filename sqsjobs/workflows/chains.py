"""A chain on its way. Each step's message carries the steps that are left, and the `catch`.

With a store, a step is held while it runs and marked once it has passed the chain on, so a second
copy of it neither runs nor forks the rest.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from sqsjobs import connections, stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import DAY
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.execute.control_flow import Delete, SkipRun, Wait
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import Done, Failed, Outcome, Skipped
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import AccessDenied, PayloadError, ServiceError, StoreMissing, UnreadableMessage
from sqsjobs.workflows import endings, headers, loading, locks, pages, parcels
from sqsjobs.workflows.parcels import Json, state, with_state

REMEMBERED = 14 * DAY  # the longest that SQS keeps a second copy
OVER = "over"

_line: ContextVar[list[PreparedJob]] = ContextVar("sqsjobs.steps_to_send")


class Steps(Extension):
    @contextmanager
    def around_run(self, delivery: Delivery) -> Iterator[None]:
        def take(found: Any) -> Any:
            taken = found == OVER or (found and locks.binds(found, delivery))
            return found if taken else locks.hold(delivery)

        found = _change(delivery, take)
        if found == OVER:
            raise SkipRun("duplicate")
        if found and not locks.is_own(found, delivery):
            raise Wait(min(max((clock.now() - found["since"]) / 2, 1), 900))
        try:
            yield
        except (Delete, SkipRun):  # it is over, and `on_outcome` follows
            raise
        except BaseException:
            _change(delivery, lambda it: None if it == found else it)
            raise

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        chain, member = state(outcome.envelope, "chain"), state(outcome.envelope, "batch")
        goes_on = isinstance(outcome, Skipped) and outcome.reason in ("middleware", "missing_model")
        if isinstance(outcome, Failed):
            _change(delivery, lambda it: it if it == OVER else None)  # it may have been killed
            if chain.get("catch"):
                parcels.send_callback(chain["catch"], round=chain.get("retries", 0))
        elif goes_on or isinstance(outcome, Done):
            if chain.get("rest"):
                go_on(chain, member, outcome.envelope.id)
            _change(delivery, lambda _: OVER)

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        # So that the `catch` runs again if the chain fails again.
        return with_state(envelope, "chain", retries=state(envelope, "chain").get("retries", 0) + 1)


def go_on(chain: Json, member: Json | None = None, after: str = "") -> None:
    """Start the first of the steps that are left."""
    try:
        carrier = Envelope.model_validate(chain["rest"])
        first, *rest = packing.unpack(carrier, connections.get())["steps"]
    except (UnreadableMessage, ValueError, KeyError) as error:
        raise PayloadError(f"The rest of the chain cannot be read. {error}") from None
    carried: Json = {name: chain[name] for name in ("catch", "retries") if name in chain}
    if "batch" in first:
        start_batch(first["batch"], rest, carried)
    else:
        prepared = link(parcels.thaw(first), rest, carried)
        _send_next(parcels.enlist(prepared, "batch", **member) if member else prepared, after)


def _send_next(prepared: PreparedJob, after: str) -> None:
    """On the `sync` connection a send is a run, so a long chain must loop and not recurse."""
    if (line := _line.get(None)) and line[-1].envelope.id == after:
        return line.append(prepared)
    token = _line.set(line := [prepared])
    try:
        for each in line:
            send.dispatch(each)
    finally:
        _line.reset(token)


def link(prepared: PreparedJob, rest: list[Json], carried: Json) -> PreparedJob:
    """Give a step the chain to carry."""
    chain = carried | _pack(rest, prepared.queue)
    envelope = parcels.enlist(prepared, "chain", **chain).envelope
    inner = [envelope, *map(Envelope.model_validate, _messages(rest, chain))]
    if holders := [each for each in inner if each.objects]:  # the bucket must keep them all
        objects = tuple(key for each in holders for key in each.objects)
        envelope = envelope.replace(objects=objects, objects_at=min(e.objects_at for e in holders))
    prepared.envelope = packing.pack(envelope, prepared.connection, prepared.queue, encrypt=False)
    return prepared


def start_batch(frozen: Json, rest: list[Json], carried: Json, session: object = None) -> None:
    id = frozen["id"]
    headers.create(id, frozen["about"], sequel(frozen, rest, carried))
    newcomers = (
        loading.Newcomer(
            replace(parcels.thaw(member), session=session), pages.place(pages.LOADER, position)
        )
        for position, member in enumerate(frozen["members"])
    )
    loading.load(id, loading.Source(pages.LOADER), newcomers)
    endings.seal(id)


def sequel(batch: Json, rest: list[Json], carried: Json) -> Json:
    """The callbacks of a batch that is a step: its own, and the chain."""
    callbacks: Json = dict(batch["callbacks"])
    if rest:
        callbacks["chain_rest"] = carried | _pack(rest, batch["queue"])
    if "catch" in carried:
        callbacks["chain_catch"] = carried["catch"]
    return callbacks


def _pack(steps: list[Json], queue: str) -> Json:
    """Like a payload: compressed or moved to the bucket when it is large."""
    if not steps:
        return {}
    carrier = Envelope(id="", job="The rest of the chain", data={"steps": steps})
    return {"rest": parcels.plain(packing.pack(carrier, connections.get(), queue, encrypt=False))}


def _messages(rest: list[Json], chain: Json) -> Iterator[Json]:
    """Those inside a step's message that point into the bucket."""
    jobs = [chain["catch"]] if "catch" in chain else []
    for step in rest:
        batch = step.get("batch")
        jobs += [*batch["members"], *batch["callbacks"].values()] if batch else [step]
    found = [chain.get("rest", {}), *(job["message"] for job in jobs)]
    return (message for message in found if "objects" in message)


def _change(delivery: Delivery, change: Callable[[Any], Any]) -> Any:
    """The step's record, changed. A chain runs without one too: then this gives None."""
    envelope = delivery.envelope
    key = f"step:{envelope.id}", str(state(envelope, "chain").get("round", 0))
    try:
        return stores.get("A chain").update(key, change, REMEMBERED)
    except (StoreMissing, AccessDenied):
        return None
    except ServiceError as error:
        log.warning("A second copy of job %s would run too. %s", envelope.id, error)
        return None
