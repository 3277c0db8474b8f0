"""How a job is kept in a row of the outbox, and read back from it.

The payload is the job's message with one more key, `outbox`, which holds a `Header`. The header
is in the payload, and not in columns, so that tables and relays from 0.1 work with these rows.
A row that 0.1 wrote has no header.
"""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from sqsjobs import connections, settings
from sqsjobs.connections.base import Connection, is_fifo, short_name
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.options import Options
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import ConfigurationError, UnreadableMessage

MAX_DEDUPLICATION_ID = 128  # This is the width of the column.


class Header(BaseModel):
    """What a process needs in order to send a row without knowing the job's class."""

    endpoint: str
    prefix: str = ""
    unique_for: float | None = None
    debounce: float | None = None


@dataclass(frozen=True)
class Row:
    """A row as the database returns it."""

    id: int
    queue: str
    payload: str
    deduplication_id: str | None


@dataclass(frozen=True)
class OrderKey:
    """Rows that share one of these must be sent oldest first."""

    kind: Literal["fifo", "unique", "debounce"]
    value: str  # The FIFO group, or the unique or debounce key.
    queue: str = ""  # Only a FIFO group belongs to one queue.


@dataclass(frozen=True)
class StoredJob:
    """A row whose payload has been read."""

    row: Row
    envelope: Envelope
    header: Header | None
    order_keys: frozenset[OrderKey]


def columns(prepared: PreparedJob) -> dict[str, Any]:
    """Return the values of a job's row. A FIFO job is given its deduplication id here."""
    if is_fifo(prepared.queue):
        # Every try must use the same id, so that the queue drops what a killed sender had sent.
        prepared.deduplication_id = _fit_column(prepared.deduplication_id or str(uuid4()))
    header = Header(
        endpoint=prepared.connection.endpoint(prepared.queue),
        prefix=settings.current().prefix,
        unique_for=prepared.options.unique_for,
        debounce=prepared.options.debounce,
    )
    envelope = prepared.envelope.replace(outbox=header.model_dump(exclude_defaults=True))
    return {
        "queue": prepared.queue,
        "job": envelope.job,
        "payload": envelope.dump(),
        "deduplication_id": prepared.deduplication_id,
    }


def read(row: Row) -> StoredJob:
    """Read a row's payload.

    Raises:
        UnreadableMessage: The payload is damaged.
    """
    envelope = Envelope.parse(row.payload)
    found = (envelope.model_extra or {}).pop("outbox", None)
    try:
        header = None if found is None else Header.model_validate(found)
    except ValidationError:
        raise UnreadableMessage("The row's header is damaged.") from None
    return StoredJob(row, envelope, header, order_keys(row.queue, envelope))


def order_keys(queue: str, envelope: Envelope) -> frozenset[OrderKey]:
    """Return the job's FIFO group and its unique or debounce key. Most jobs have none."""
    keys = set()
    if is_fifo(queue):
        name = short_name(queue)
        keys.add(OrderKey("fifo", envelope.group or name, name))
    for kind in ("unique", "debounce"):
        state = (envelope.uses or {}).get(kind)
        if isinstance(state, dict) and "key" in state:
            keys.add(OrderKey(kind, str(state["key"])))
    return frozenset(keys)


def app_connections() -> list[Connection]:
    """Return the default connection, and those that the app's job classes name."""
    names = dict.fromkeys(name for name, _ in registry.destinations())
    found = []
    for name in names:
        try:
            found.append(connections.get(name))
        except ConfigurationError:
            # A connection that this process cannot open must not hold up the rows of the others.
            continue
    return [connection for connection in found if connection.shared]


def connection_for(job: StoredJob, candidates: list[Connection]) -> Connection | None:
    """Return the connection that a row is for, or None if it is for none of the candidates."""
    if job.header is None:
        connection = connections.for_dispatch(_class_options(job).connection)
        return connection if connection.shared else None
    if job.header.prefix != settings.current().prefix:
        return None
    for connection in candidates:
        if connection.endpoint(job.row.queue) == job.header.endpoint:
            return connection
    return None


def to_prepared_job(job: StoredJob, connection: Connection) -> PreparedJob:
    """Make a row ready to send. Neither the job's class nor its fields are needed."""
    # A row that 0.1 wrote has no header, so its class has to give these two durations.
    durations = job.header or _class_options(job)
    kinds = {key.kind for key in job.order_keys}
    options = Options(
        unique_for=durations.unique_for if "unique" in kinds else None,
        debounce=durations.debounce if "debounce" in kinds else None,
    )
    envelope = packing.keep_objects(job.envelope, connection)
    return PreparedJob(
        options=options,
        envelope=envelope,
        connection=connection,
        queue=job.row.queue,
        after_commit=False,
        deduplication_id=job.row.deduplication_id or envelope.id,
    )


def _class_options(job: StoredJob) -> Options:
    job_class = registry.find(job.envelope.job)
    return registry.options_of(job_class) if job_class else Options()


def _fit_column(deduplication_id: str) -> str:
    if len(deduplication_id) <= MAX_DEDUPLICATION_ID:
        return deduplication_id
    return hashlib.sha256(deduplication_id.encode()).hexdigest()
