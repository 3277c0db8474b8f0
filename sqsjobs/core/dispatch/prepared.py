"""A job on its way to a queue, and what a dispatch takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict

from sqsjobs._util.durations import Duration
from sqsjobs.connections.base import Connection
from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.definition.options import Options
from sqsjobs.core.message.envelope import Envelope

Status = Literal["queued", "deferred", "duplicate"]


class Routing(TypedDict, total=False):
    """The arguments of a dispatch, which go before the class's options. See `Job.dispatch`."""

    delay: Duration | datetime | None
    queue: str | None
    group: str | None
    connection: str | None
    after_commit: bool | None
    deduplication_id: str | None
    session: object


class Receipt(NamedTuple):
    """What a dispatch returns.

    Attributes:
        id: The job's id, which stays the same through all its retries.
        status: "queued"; "deferred" if it waits for a database commit; or "duplicate" if it was
            dropped because an equal job with `unique_for` is queued or running.

    Example:
        receipt = SendInvoice(order_id=42).dispatch()
        print(receipt.id, receipt.status)
    """

    id: str
    status: Status


@dataclass(slots=True, kw_only=True, eq=False)
class PreparedJob:
    """A job that is checked, encoded and addressed, but not yet sent."""

    envelope: Envelope
    connection: Connection
    queue: str
    options: Options
    # The job as a worker will see it. It is None for one that was read back from an outbox row or
    # a chain, since the process that sends those need not know the job's class.
    job: JobBase | None = None
    after_commit: bool = False
    deduplication_id: str | None = None
    # The session that the caller named. The integration that recognises it sets this to None.
    session: object = None
    # False if something counts on this very job, so that it must not be dropped as a repeat.
    may_be_dropped: bool = False
    # Called if this process queues the job, whether at once or after a commit.
    on_queued: Callable[[], None] | None = None
    # Called instead if its transaction has committed, and another process must send its row.
    on_left_in_outbox: Callable[[], None] | None = None
