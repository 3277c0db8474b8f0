"""The jobs of a workflow that a worker sends later: a chain's next steps, and callbacks.

They are checked and encoded when the workflow is dispatched, and kept as JSON in a message or in
the store. The worker that sends one need not know its class, so it may be another service's job.
"""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from sqsjobs import connections, settings
from sqsjobs._util import clock
from sqsjobs.core.definition import registry
from sqsjobs.core.dispatch.prepare import tell_extensions
from sqsjobs.core.dispatch.prepared import PreparedJob, Routing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.core.stored_names import stored_names
from sqsjobs.errors import ConfigurationError, PayloadError

Json = dict[str, Any]


def as_json(model: BaseModel) -> Json:
    """Return an envelope, or one of the models below, as it is stored."""
    return model.model_dump(mode="json", exclude_defaults=True)


class _Saved(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class SavedJob(_Saved):
    """A job's envelope, and how to send it."""

    queue: str
    delay: float | None = None  # It counts from when the job is sent.
    connection: str | None = None  # A name, and never a URL, which may hold a password.
    on_workers_connection: bool = False  # It goes to the URL that was given to `sqsjobs work`.
    after_commit: bool = True
    message: Json

    @classmethod
    def of(cls, prepared: PreparedJob, routing: Routing) -> Self:
        """Save a job, given the routing that it was prepared with.

        Raises:
            ConfigurationError: Its connection was given as a URL.
        """
        envelope = prepared.envelope
        connection = routing.get("connection") or None
        is_url = connection is not None and "://" in connection
        is_workers_own = connection == settings.current().connection
        if is_url and (not is_workers_own or connection == settings.default_connection()):
            raise ConfigurationError(
                f"{envelope.job} is sent later, by a worker, so its connection cannot be given as "
                "a URL here. Set it on the class or in SQSJOBS_CONNECTION."
            )
        delay = None
        if envelope.due_at and not isinstance(routing.get("delay"), datetime):
            delay = round(envelope.due_at - envelope.queued_at, 2)
        return cls(
            queue=prepared.queue,
            delay=delay,
            connection=None if is_url else connection,
            on_workers_connection=is_url,
            after_commit=prepared.after_commit,
            message=as_json(envelope.replace(queued_at=0)),
        )

    def restore(self) -> PreparedJob:
        """Return the job, ready to be sent now.

        Raises:
            PayloadError: It names a URL. A message must not choose a server for a worker to call.
        """
        if "://" in (self.connection or ""):
            raise PayloadError("A message may not name a connection by its URL.")
        envelope = Envelope.model_validate(self.message)
        options = registry.options_by_name(envelope.job)
        if self.on_workers_connection:
            connection = connections.get()
        else:
            connection = connections.for_dispatch(self.connection or options.connection)
        now = clock.now()
        due_at = envelope.due_at if self.delay is None else now + self.delay
        prepared = PreparedJob(
            envelope=envelope.replace(queued_at=round(now, 3), due_at=due_at),
            connection=connection,
            queue=self.queue,
            options=options,
            after_commit=self.after_commit,
        )
        tell_extensions(prepared)
        return prepared


class BatchSettings(_Saved):
    """What a batch is created with."""

    name: str
    allow_failures: bool
    routing: dict[str, str]  # The queue, group and connection name for members that come later.
    on_default_connection: bool = False  # The dispatch named no connection, not even by URL.


class SavedBatch(_Saved):
    """A batch that is a step of a chain, with all of its members."""

    model_config = stored_names(settings="about")

    id: str
    settings: BatchSettings
    queue: str
    callbacks: dict[str, SavedJob]
    members: list[SavedJob]


class SavedBatchStep(_Saved):
    """A batch as it stands in a list of steps, where the key tells it from a job."""

    batch: SavedBatch


SavedStep = SavedJob | SavedBatchStep
