"""Jobs as the parts of a workflow: where each goes, and what it is known by."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Unpack

from sqsjobs.core.definition import registry
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.dispatch.prepared import PreparedJob, Routing
from sqsjobs.core.job import Job
from sqsjobs.errors import DefinitionError
from sqsjobs.workflows import identity, parcels
from sqsjobs.workflows.parcels import Json


class Part(ABC):
    """What can be a member of a batch: a job, or a chain of them."""

    @abstractmethod
    def identity(self) -> str:
        """The same when the code that made it runs again."""

    @abstractmethod
    def prepare(self, id: str, routing: Routing) -> PreparedJob:
        """Its first message. `routing` is the workflow's."""

    @abstractmethod
    def freeze(self, id: str, routing: Routing) -> Json:
        """The same, to be sent later."""


class Step(Part):
    def __init__(self, job: Job, routing: Routing) -> None:
        if not isinstance(job, Job):
            raise DefinitionError(f"A job was expected here. {advice(job)}")
        self.job, self.routing = job, checked(routing)

    def identity(self) -> str:
        return identity.as_written(self.job)

    def prepare(self, id: str, routing: Routing) -> PreparedJob:
        return prepare(self.job, self.route(routing), id=id, may_be_dropped=False)

    def freeze(self, id: str, routing: Routing) -> Json:
        return parcels.freeze(self.prepare(id, routing), self.route(routing))

    def route(self, workflow: Routing) -> Routing:
        """What the step says, else what its class says, else what the workflow says."""
        options, routing = registry.options_of(type(self.job)), workflow.copy()
        if options.queue:
            routing.pop("queue", None)
        if options.connection:
            routing.pop("connection", None)
        if "group" in routing and self.job.group_key() is not None:
            del routing["group"]
        return routing | self.routing


def step(job: Job, /, **routing: Unpack[Routing]) -> Step:
    """A job in a chain or batch, with a queue, delay, group or connection of its own."""
    return Step(job, routing)


def as_step(job: Job | Step) -> Step:
    return job if isinstance(job, Step) else Step(job, {})


def as_member(item: Job | Part, routing: Routing) -> Part:
    """As in `dispatch_many`, `routing` goes before what a plain job's class says."""
    return item if isinstance(item, Part) else Step(item, routing)


def checked(routing: Routing) -> Routing:
    known = [name for name in Routing.__annotations__ if name != "deduplication_id"]
    for name in routing.keys() - known:
        raise TypeError(f"A chain or batch has no option {name!r}. It takes {', '.join(known)}.")
    return routing


def undelayed(routing: Routing) -> Routing:
    """A workflow's delay is for its start alone."""
    later = routing.copy()
    later.pop("delay", None)
    return later


def advice(given: object) -> str:
    if isinstance(given, type):
        return f"Give an instance, as in {given.__name__}(...), and not the class."
    if callable(given):
        return "A function cannot be queued: put it in a job's handle()."
    return f"This is a {type(given).__name__}."
