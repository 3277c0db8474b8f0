"""`chain(...)` and `batch(...)`: workflows as they are written, before they are dispatched."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack
from uuid import uuid4

from sqsjobs import settings
from sqsjobs.core import ids
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepared import PreparedJob, Receipt, Routing
from sqsjobs.core.dispatch.transactions import dispatch_in_thread
from sqsjobs.core.job import Job
from sqsjobs.errors import DefinitionError
from sqsjobs.workflows import chains
from sqsjobs.workflows.batches import Batch, record, shards
from sqsjobs.workflows.batches.loading import Adder
from sqsjobs.workflows.chains import ChainState
from sqsjobs.workflows.saved_jobs import (
    BatchSettings,
    SavedBatch,
    SavedBatchStep,
    SavedJob,
    SavedStep,
    as_json,
)
from sqsjobs.workflows.steps import (
    MemberPlan,
    Step,
    as_member,
    as_step,
    checked_routing,
    without_delay,
)

MAX_STEPS = 1000
MAX_NAME_LENGTH = 200


def chain(*steps: Job | Step | BatchPlan, catch: Job | Step | None = None) -> ChainPlan:
    """Describe steps that run one after another. Nothing is queued until `dispatch()`.

    Args:
        *steps: Up to 1,000 jobs, `step(...)`s and `batch(...)`es.
        catch: A job that is queued if a step fails for good. The chain then stops.

    Raises:
        DefinitionError: There are no steps or too many, or one of them is no job.

    Example:
        chain(Charge(order_id=7), Pack(order_id=7), catch=Alert(order_id=7)).dispatch()
    """
    if len(steps) == 1 and not isinstance(steps[0], Job | Step | BatchPlan | type):
        raise DefinitionError("chain() takes each step as an argument. Write chain(*jobs).")
    if not 0 < len(steps) <= MAX_STEPS:
        raise DefinitionError(f"A chain has 1 to {MAX_STEPS:,} steps, not {len(steps):,}.")
    plans = [each if isinstance(each, BatchPlan) else as_step(each) for each in steps]
    return ChainPlan(plans, None if catch is None else as_step(catch))


def batch(
    jobs: Iterable[Job | MemberPlan] = (),
    *,
    name: str = "",
    allow_failures: bool = False,
    then: Job | Step | None = None,
    catch: Job | Step | None = None,
    always: Job | Step | None = None,
) -> BatchPlan:
    """Describe jobs that run side by side and are counted. Call `dispatch()` or `open()` on it.

    Args:
        jobs: Jobs, `step(...)`s or chains of jobs. A generator may be of any length.
        name: Up to 200 characters, shown by the commands and the dashboard.
        allow_failures: Without this, the first member that fails for good cancels the batch.
        then: A job that is queued when every member has succeeded.
        catch: A job that is queued when the first member fails for good.
        always: A job that is queued when every member has ended, in whatever way.

    Raises:
        DefinitionError: `jobs` cannot be iterated, the name is too long, or a callback is no job.

    Example:
        rows = (ImportRow(line=line) for line in lines)
        sent = batch(rows, name="import", allow_failures=True, always=Report()).dispatch()
    """
    if isinstance(jobs, Job) or not isinstance(jobs, Iterable):
        raise DefinitionError("batch() takes a list or generator of jobs. Write batch([job]).")
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        raise DefinitionError(f"A batch's name is text of up to {MAX_NAME_LENGTH} characters.")
    given = {"then": then, "catch": catch, "always": always}
    callbacks = {when: as_step(job) for when, job in given.items() if job is not None}
    return BatchPlan(jobs, name, bool(allow_failures), callbacks)


class BatchPlan:
    """A batch that has not been dispatched, as `batch` returns it."""

    def __init__(
        self,
        jobs: Iterable[Job | MemberPlan],
        name: str,
        allow_failures: bool,
        callbacks: dict[str, Step],
    ) -> None:
        self.name = name
        self.allow_failures = allow_failures
        self.callbacks = callbacks
        self._jobs = jobs
        self._jobs_are_used_up = False

    def dispatch(self, **routing: Unpack[Routing]) -> Batch:
        """Queue the jobs as they are read, and then seal the batch.

        Args:
            **routing: As for `Job.dispatch`, but without `deduplication_id`.

        Raises:
            DispatchError: Some jobs were not queued. The batch stays open.
            StoreMissing: There is no store.
        """
        with self.open(**routing) as opened:
            return opened

    async def adispatch(self, **routing: Unpack[Routing]) -> Batch:
        """Do as `dispatch`, without blocking the event loop."""
        return await dispatch_in_thread(lambda: self.dispatch(**routing))

    def open(self, key: str | int | None = None, **routing: Unpack[Routing]) -> Batch:
        """Do as `dispatch`, but leave the batch open. It cannot finish until it is sealed.

        Args:
            key: Opening the same key again gives the same batch, so a loader can be restarted.
            **routing: As for `dispatch`.

        Example:
            with batch(always=Report()).open(key="import-7") as opened:
                opened.add(rows, key=lambda job: job.line)
        """
        jobs = self._take_jobs()
        checked_routing(routing)
        if key is None:
            batch_id = str(uuid4())
        else:
            batch_id = record.id_for_key(ids.key_text(key, "The batch's key"))
        saved_callbacks = self._save_callbacks(batch_id, routing)
        callbacks = {name: as_json(job) for name, job in saved_callbacks.items()}
        record.create(batch_id, self._settings(routing), callbacks)
        opened = Batch(batch_id, Adder(shards.LOADER_ID, may_run_again=key is not None), routing)
        opened.add(jobs)
        return opened

    def save(self, batch_id: str, routing: Routing) -> SavedBatchStep:
        """Return the batch as a chain's step, with every member encoded."""
        members = [
            as_member(job, {}).save(ids.derive(batch_id, "member", position), routing)
            for position, job in enumerate(self._take_jobs())
        ]
        saved = SavedBatch(
            id=batch_id,
            settings=self._settings(routing),
            queue=routing.get("queue") or settings.current().queue,
            callbacks=self._save_callbacks(batch_id, routing),
            members=members,
        )
        return SavedBatchStep(batch=saved)

    def _settings(self, routing: Routing) -> BatchSettings:
        kept = {name: routing.get(name) for name in ("queue", "group", "connection")}
        if "://" in (routing.get("connection") or ""):  # A URL may hold a password.
            del kept["connection"]
        return BatchSettings(
            name=self.name,
            allow_failures=self.allow_failures,
            routing={name: str(value) for name, value in kept.items() if value is not None},
            on_default_connection=not routing.get("connection"),
        )

    def _save_callbacks(self, batch_id: str, routing: Routing) -> dict[str, SavedJob]:
        return {
            name: job.save(ids.derive(batch_id, name), without_delay(routing))
            for name, job in self.callbacks.items()
        }

    def _take_jobs(self) -> Iterable[Job | MemberPlan]:
        # A generator that is read a second time would make an empty batch, which succeeds.
        if self._jobs_are_used_up:
            raise DefinitionError("This batch's jobs have been read. Make a new batch(...).")
        jobs = iter(self._jobs)
        self._jobs_are_used_up = jobs is self._jobs
        return jobs


class ChainPlan(MemberPlan):
    """A chain that has not been dispatched, as `chain` returns it."""

    def __init__(self, steps: list[Step | BatchPlan], catch: Step | None) -> None:
        self.steps = steps
        self.catch = catch

    def dispatch(self, **routing: Unpack[Routing]) -> Receipt:
        """Check and encode every step, and queue the first.

        Args:
            **routing: As for `Job.dispatch`, but without `deduplication_id`. A step's own routing
                and its class's options go first. `delay` is for the first step alone.

        Returns:
            The receipt of the first step.

        Raises:
            PayloadError: A step cannot be encoded, or the chain is too large.
            ConfigurationError: A step's routing is not valid, or a batch has no store.
        """
        checked_routing(routing)
        first_id = str(uuid4())
        first = self.steps[0]
        if isinstance(first, Step):
            return send.dispatch(self._prepare_first(first, first_id, routing))
        state = self._initial_state(first_id, routing)
        rest = self._save_later_steps(first_id, routing, state)
        chains.start_batch(first.save(first_id, routing).batch, rest, state, routing.get("session"))
        return Receipt(first_id, "queued")

    async def adispatch(self, **routing: Unpack[Routing]) -> Receipt:
        """Do as `dispatch`, without blocking the event loop."""
        return await dispatch_in_thread(lambda: self.dispatch(**routing))

    def fingerprint(self) -> str:
        return ids.derive([each.fingerprint() for each in self._steps_as_member()])

    def prepare(self, job_id: str, workflow_routing: Routing) -> PreparedJob:
        return self._prepare_first(self._steps_as_member()[0], job_id, workflow_routing)

    def save(self, job_id: str, workflow_routing: Routing) -> SavedJob:
        routing = self._steps_as_member()[0].routing_within(workflow_routing)
        return SavedJob.of(self.prepare(job_id, workflow_routing), routing)

    def _prepare_first(self, first: Step, first_id: str, routing: Routing) -> PreparedJob:
        state = self._initial_state(first_id, routing)
        rest = self._save_later_steps(first_id, routing, state)
        prepared = first.prepare(first_id, routing)
        chains.attach(prepared, rest, state)
        return prepared

    def _initial_state(self, first_id: str, routing: Routing) -> ChainState:
        if not self.catch:
            return ChainState()
        catch_id = ids.derive(first_id, "catch")
        return ChainState(catch=self.catch.save(catch_id, without_delay(routing)))

    def _save_later_steps(
        self, first_id: str, routing: Routing, state: ChainState
    ) -> list[SavedStep]:
        rest: list[SavedStep] = [
            plan.save(ids.derive(first_id, position), without_delay(routing))
            for position, plan in enumerate(self.steps[1:], 1)
        ]
        for position, saved in enumerate(rest):
            if isinstance(saved, SavedBatchStep):
                # A missing store, or callbacks that are too large, are better refused now than
                # halfway through the chain.
                shards.store()
                after_it = rest[position + 1 :]
                record.check_size(chains.callbacks_of_batch_step(saved.batch, after_it, state))
        return rest

    def _steps_as_member(self) -> list[Step]:
        jobs = [each for each in self.steps if isinstance(each, Step)]
        if len(jobs) < len(self.steps):
            raise DefinitionError(
                "A chain in a batch cannot hold another batch. "
                "Have a step add those jobs with current_job().batch.add(...)."
            )
        return jobs
