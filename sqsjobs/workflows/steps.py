"""The jobs of a workflow as they are written, and where each of them goes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Unpack

from sqsjobs.core import ids
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.checks import advice_for_non_job
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.dispatch.prepared import PreparedJob, Routing
from sqsjobs.core.job import Job
from sqsjobs.errors import DefinitionError
from sqsjobs.workflows.saved_jobs import SavedJob


class MemberPlan(ABC):
    """What can become a member of a batch: a job, or a chain of jobs."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return an id that is the same each time that the code which made this runs."""

    @abstractmethod
    def prepare(self, job_id: str, workflow_routing: Routing) -> PreparedJob:
        """Return its first job, to be sent now."""

    @abstractmethod
    def save(self, job_id: str, workflow_routing: Routing) -> SavedJob:
        """Return its first job, to be sent later by a worker."""


class Step(MemberPlan):
    """A job with routing of its own, as `step` returns it."""

    def __init__(self, job: Job, routing: Routing) -> None:
        if not isinstance(job, Job):
            raise DefinitionError(f"A job was expected here. {advice_for_non_job(job)}")
        self.job = job
        self.routing = checked_routing(routing)

    def fingerprint(self) -> str:
        return ids.fingerprint(self.job)

    def prepare(self, job_id: str, workflow_routing: Routing) -> PreparedJob:
        routing = self.routing_within(workflow_routing)
        return prepare(self.job, routing, id=job_id, may_be_dropped=False)

    def save(self, job_id: str, workflow_routing: Routing) -> SavedJob:
        prepared = self.prepare(job_id, workflow_routing)
        return SavedJob.of(prepared, self.routing_within(workflow_routing))

    def routing_within(self, workflow_routing: Routing) -> Routing:
        """Return the step's routing, then the workflow's for what the job's class leaves open."""
        options = registry.options_of(type(self.job))
        inherited = workflow_routing.copy()
        if options.queue:
            inherited.pop("queue", None)
        if options.connection:
            inherited.pop("connection", None)
        if "group" in inherited and self.job.group_key() is not None:
            del inherited["group"]
        return inherited | self.routing


def step(job: Job, /, **routing: Unpack[Routing]) -> Step:
    """Give one job of a chain or batch a queue, delay, group or connection of its own.

    Args:
        job: The job.
        **routing: As for `Job.dispatch`, but without `deduplication_id`. In a chain, a delay
            counts from the end of the step before.

    Raises:
        DefinitionError: `job` is no job.
        TypeError: An argument is unknown.

    Example:
        chain(Charge(order_id=7), step(Pack(order_id=7), queue="packing", delay=30)).dispatch()
    """
    return Step(job, routing)


def as_step(job: Job | Step) -> Step:
    """Return a plain job as a step with no routing of its own."""
    return job if isinstance(job, Step) else Step(job, {})


def as_member(item: Job | MemberPlan, routing: Routing) -> MemberPlan:
    """Return a plain job as a step. As in `dispatch_many`, `routing` overrides the job's class."""
    return item if isinstance(item, MemberPlan) else Step(item, routing)


def checked_routing(routing: Routing) -> Routing:
    """Return the routing, or raise TypeError if a workflow cannot take one of its arguments."""
    known = [name for name in Routing.__annotations__ if name != "deduplication_id"]
    for name in routing.keys() - known:
        raise TypeError(f"A chain or batch has no option {name!r}. It takes {', '.join(known)}.")
    return routing


def without_delay(routing: Routing) -> Routing:
    """Return the routing for a workflow's later jobs. Its delay is for its start alone."""
    later = routing.copy()
    later.pop("delay", None)
    return later
