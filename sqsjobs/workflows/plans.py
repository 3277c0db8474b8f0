"""`chain(...)` and `batch(...)`: workflows as they are written, before they are dispatched."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack
from uuid import uuid4

from sqsjobs import settings
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepared import PreparedJob, Receipt, Routing
from sqsjobs.core.dispatch.transactions import dispatch_in_thread
from sqsjobs.core.job import Job
from sqsjobs.errors import DefinitionError
from sqsjobs.workflows import chains, headers, pages, parcels
from sqsjobs.workflows.batches import Batch
from sqsjobs.workflows.identity import derive, key_text
from sqsjobs.workflows.loading import Source
from sqsjobs.workflows.parcels import Json
from sqsjobs.workflows.steps import Part, Step, as_member, as_step, checked, undelayed

MAX_STEPS = 1000
MAX_NAME = 200


class BatchPlan:
    def __init__(
        self, jobs: Iterable[Job | Part], name: str, allow_failures: bool, **callbacks: Step
    ) -> None:
        self.name, self.allow_failures, self.callbacks = name, allow_failures, callbacks
        self._jobs, self._spent = jobs, False

    def dispatch(self, **routing: Unpack[Routing]) -> Batch:
        """Queue the jobs, as they come, and seal the batch."""
        with self.open(**routing) as opened:
            return opened

    async def adispatch(self, **routing: Unpack[Routing]) -> Batch:
        return await dispatch_in_thread(lambda: self.dispatch(**routing))

    def open(self, key: str | int | None = None, **routing: Unpack[Routing]) -> Batch:
        """A batch that cannot finish until it is sealed. With a `key`, the one that has it."""
        jobs, routing = self._take_jobs(), checked(routing)
        id = str(uuid4()) if key is None else headers.id_for(key_text(key, "The batch's key"))
        headers.create(id, self._about(routing), self._callbacks(id, routing))
        opened = Batch(id, Source(pages.LOADER, repeats=key is not None), routing)
        opened.add(jobs)
        return opened

    def freeze(self, id: str, routing: Routing) -> Json:
        members = enumerate(as_member(job, {}) for job in self._take_jobs())
        return {
            "batch": {
                "id": id,
                "about": self._about(routing),
                "queue": routing.get("queue") or settings.current().queue,
                "callbacks": self._callbacks(id, routing),
                "members": [each.freeze(derive(id, "member", at), routing) for at, each in members],
            }
        }

    def _about(self, routing: Routing) -> Json:
        kept = {name: routing.get(name) for name in ("queue", "group", "connection")}
        if "://" in (routing.get("connection") or ""):  # it may hold a password
            del kept["connection"]
        given = {name: str(value) for name, value in kept.items() if value is not None}
        return {"name": self.name, "allow_failures": self.allow_failures, "routing": given}

    def _callbacks(self, id: str, routing: Routing) -> Json:
        later = undelayed(routing)
        return {name: job.freeze(derive(id, name), later) for name, job in self.callbacks.items()}

    def _take_jobs(self) -> Iterable[Job | Part]:
        jobs = iter(self._jobs)
        if self._spent:  # or it would be an empty batch, and succeed
            raise DefinitionError("This batch's jobs have been read. Make a new batch(...).")
        self._spent = jobs is self._jobs
        return jobs


class ChainPlan(Part):
    def __init__(self, steps: list[Step | BatchPlan], catch: Step | None) -> None:
        self.steps, self.catch = steps, catch

    def dispatch(self, **routing: Unpack[Routing]) -> Receipt:
        """Queue the first step. Every step is checked first. The id is the first step's."""
        id, first = str(uuid4()), self.steps[0]
        rest, carried = self._after_first(id, checked(routing))
        if isinstance(first, Step):
            return send.dispatch(chains.link(first.prepare(id, routing), rest, carried))
        chains.start_batch(
            first.freeze(id, routing)["batch"], rest, carried, routing.get("session")
        )
        return Receipt(id, "queued")

    async def adispatch(self, **routing: Unpack[Routing]) -> Receipt:
        return await dispatch_in_thread(lambda: self.dispatch(**routing))

    def identity(self) -> str:
        return derive([each.identity() for each in self._only_jobs()])

    def prepare(self, id: str, routing: Routing) -> PreparedJob:
        first = self._only_jobs()[0].prepare(id, routing)
        return chains.link(first, *self._after_first(id, routing))

    def freeze(self, id: str, routing: Routing) -> Json:
        return parcels.freeze(self.prepare(id, routing), self._only_jobs()[0].route(routing))

    def _after_first(self, id: str, routing: Routing) -> tuple[list[Json], Json]:
        later = undelayed(routing)
        rest = [each.freeze(derive(id, at), later) for at, each in enumerate(self.steps[1:], 1)]
        carried = {"catch": self.catch.freeze(derive(id, "catch"), later)} if self.catch else {}
        for at, frozen in enumerate(rest):
            if "batch" in frozen:  # what would be refused in a worker is refused now
                pages.store()
                headers.check_size(chains.sequel(frozen["batch"], rest[at + 1 :], carried))
        return rest, carried

    def _only_jobs(self) -> list[Step]:
        jobs = [each for each in self.steps if isinstance(each, Step)]
        if len(jobs) < len(self.steps):
            raise DefinitionError(
                "A chain in a batch cannot hold another batch. "
                "Have a step add those jobs with current_job().batch.add(...)."
            )
        return jobs


def chain(*steps: Job | Step | BatchPlan, catch: Job | Step | None = None) -> ChainPlan:
    """Steps that run one after another. `catch` is queued if one fails for good."""
    if len(steps) == 1 and not isinstance(steps[0], Job | Step | BatchPlan | type):
        raise DefinitionError("chain() takes each step as an argument. Write chain(*jobs).")
    if not 0 < len(steps) <= MAX_STEPS:
        raise DefinitionError(f"A chain has 1 to {MAX_STEPS:,} steps, not {len(steps):,}.")
    parts = [each if isinstance(each, BatchPlan) else as_step(each) for each in steps]
    return ChainPlan(parts, None if catch is None else as_step(catch))


def batch(
    jobs: Iterable[Job | Part] = (),
    *,
    name: str = "",
    allow_failures: bool = False,
    then: Job | Step | None = None,
    catch: Job | Step | None = None,
    always: Job | Step | None = None,
) -> BatchPlan:
    """Jobs, or chains of them, that run side by side and are counted.

    `then` is queued when all have succeeded, `catch` at the first failure, and `always` when all
    have ended. Unless `allow_failures` is set, the first failure cancels the batch.
    """
    if isinstance(jobs, Job) or not isinstance(jobs, Iterable):
        raise DefinitionError("batch() takes a list or generator of jobs. Write batch([job]).")
    if not isinstance(name, str) or len(name) > MAX_NAME:
        raise DefinitionError(f"A batch's name is text of up to {MAX_NAME} characters.")
    given = {"then": then, "catch": catch, "always": always}
    callbacks = {when: as_step(job) for when, job in given.items() if job is not None}
    return BatchPlan(jobs, name, bool(allow_failures), **callbacks)
