"""A batch that has been dispatched: watching it, adding to it and cancelling it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Self, TypeVar, Unpack, cast
from uuid import UUID

from sqsjobs import settings
from sqsjobs.core.dispatch.prepared import Routing
from sqsjobs.core.dispatch.transactions import dispatch_in_thread
from sqsjobs.core.ids import UserKey
from sqsjobs.core.job import Job
from sqsjobs.errors import DefinitionError, DispatchError, SqsJobsError
from sqsjobs.workflows.batches import completion, loading, record, shards
from sqsjobs.workflows.batches.loading import Adder, NewMember
from sqsjobs.workflows.batches.record import BatchRecord
from sqsjobs.workflows.steps import MemberPlan, as_member, checked_routing

Item = TypeVar("Item", bound=Job | MemberPlan)


class BatchNotFound(SqsJobsError, LookupError):
    """No batch has that id, or it has expired."""


@dataclass(frozen=True)
class BatchStatus:
    """A batch at one moment, as `Batch.status()` returns it.

    Attributes:
        id: The batch's id.
        name: The name that was given to `batch()`.
        total: How many members it has. A chain counts as one.
        done: How many succeeded, or were skipped by middleware.
        failed: How many failed for good. A retried member counts here until it succeeds.
        skipped: How many did not run because of a cancellation.
        queue: The queue that it was dispatched to, if one was named.
        sealed: Whether it is fully loaded.
        cancelled: Whether it was cancelled, by hand or by a failure.
        created_at: When it was first opened.
        finished_at: When its last member ended, or None until then.
    """

    id: str
    name: str
    total: int
    done: int
    failed: int
    skipped: int
    queue: str | None
    sealed: bool
    cancelled: bool
    created_at: datetime
    finished_at: datetime | None

    @property
    def pending(self) -> int:
        """How many members have not ended."""
        return self.total - self.done - self.failed - self.skipped

    @property
    def finished(self) -> bool:
        """Whether the batch is sealed and all of its members have ended."""
        return self.finished_at is not None

    @property
    def progress(self) -> float:
        """The share of members that have ended, from 0 to 1. It is 0 until the batch is sealed."""
        return (1 - self.pending / (self.total or 1)) if self.sealed else 0.0

    @property
    def state(self) -> str:
        """One of "open", "running", "finished", "cancelling" and "cancelled"."""
        all_succeeded = self.total > 0 and self.done == self.total
        if self.cancelled and not all_succeeded:
            return "cancelled" if self.finished else "cancelling"
        if self.finished:
            return "finished"
        return "running" if self.sealed else "open"

    def summary(self) -> dict[str, Any]:
        """Return the attributes and properties as JSON values."""
        values = asdict(self)
        for name in ("state", "pending", "progress", "finished"):
            values[name] = getattr(self, name)
        return {
            name: value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
            for name, value in values.items()
        }


class Batch:
    """A batch in the store. It comes from a dispatch, `Batch.get` or `current_job().batch`.

    Each property is read from the store when it is asked for, and raises `BatchNotFound` once the
    batch has expired. Use `status()` to read several at one moment. As a context manager, a batch
    is sealed when the block ends without an error.

    Args:
        id: The batch's id. Unlike `Batch.get`, the constructor does not check that it exists.
        adder: Who adds jobs through this object. sqsjobs passes this itself.
        routing: The default routing for `add`, over that of the batch's dispatch.

    Example:
        status = Batch.get(batch_id).status()
        print(f"{status.done} of {status.total}")
    """

    def __init__(self, id: str, adder: Adder | None = None, routing: Routing | None = None):
        self.id = id
        self._adder = adder or Adder()
        self._routing = routing or {}

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    @classmethod
    def get(cls, id: str) -> Self:
        """Return the batch that has this id.

        Args:
            id: The `id` of a `Batch`, as `sqsjobs batch list` shows it.

        Raises:
            BatchNotFound: There is none, or it has expired.
        """
        try:
            batch = cls(str(UUID(str(id).strip())))
        except ValueError:
            raise BatchNotFound(f"{str(id)[:50]!r} is not a batch's id.") from None
        batch._record()
        return batch

    @staticmethod
    def recent(limit: int = 20) -> list[BatchStatus]:
        """Return the statuses of the latest batches, the newest first.

        Args:
            limit: The most to return.
        """
        with ThreadPoolExecutor(loading.STORE_THREADS) as pool:
            records = pool.map(record.read, islice(record.ids_newest_first(), limit))
            return list(pool.map(_status, filter(None, records)))

    def status(self) -> BatchStatus:
        """Return all of the batch's counts and times at one moment."""
        return _status(self._record())

    @property
    def name(self) -> str:
        """The name that was given to `batch()`."""
        return self._record().name

    @property
    def total(self) -> int:
        """How many members the batch has. A chain counts as one."""
        return self.status().total

    @property
    def done(self) -> int:
        """How many members succeeded, or were skipped by middleware."""
        return self.status().done

    @property
    def failed(self) -> int:
        """How many members failed for good, and have not succeeded in a retry since."""
        return self.status().failed

    @property
    def skipped(self) -> int:
        """How many members did not run because of a cancellation."""
        return self.status().skipped

    @property
    def pending(self) -> int:
        """How many members have not ended."""
        return self.status().pending

    @property
    def progress(self) -> float:
        """The share of members that have ended, from 0 to 1. It is 0 until the batch is sealed."""
        return self.status().progress

    @property
    def sealed(self) -> bool:
        """Whether the batch is fully loaded."""
        return self._record().sealed

    @property
    def finished(self) -> bool:
        """Whether the batch is sealed and all of its members have ended."""
        return bool(self._record().finished_at)

    @property
    def cancelled(self) -> bool:
        """Whether the batch was cancelled, by hand or by a failure."""
        return bool(self._record().cancelled_at)

    def add(
        self,
        jobs: Iterable[Item],
        *,
        key: Callable[[Item], UserKey] | None = None,
        **routing: Unpack[Routing],
    ) -> None:
        """Queue more members. Once the batch is sealed, only its own members may add new ones.

        Args:
            jobs: Jobs, `step(...)`s or chains of jobs. A generator may be of any length.
            key: Gives each item's key. Of those with the same key, the batch takes only the first.
            **routing: As for `Job.dispatch`. The default is what the batch was dispatched with.

        Raises:
            DispatchError: Some jobs were not queued. It says which, and why.
            ConfigurationError: The batch is sealed, and the caller is not one of its members.
            BatchNotFound: The batch has expired.

        Example:
            current_job().batch.add((Crawl(url=url) for url in links), key=lambda job: job.url)
        """
        if isinstance(jobs, Job) or not isinstance(jobs, Iterable):
            raise DefinitionError("add() takes a list or generator of jobs. Write add([job]).")
        unread: Iterator[Any] = iter(jobs)
        members = self._new_members(unread, key, self._routing | checked_routing(routing))
        try:
            loading.add_members(self.id, self._adder.member, members)
        except DispatchError as error:
            text = f"The batch {self.id} is not fully loaded. {error}"
            raise DispatchError(text, error.jobs, error.errors, unread) from None

    async def aadd(
        self,
        jobs: Iterable[Item],
        *,
        key: Callable[[Item], UserKey] | None = None,
        **routing: Unpack[Routing],
    ) -> None:
        """Do as `add`, without blocking the event loop. It raises the same errors.

        Args:
            jobs: Jobs, `step(...)`s or chains of jobs.
            key: Gives each item's key, as for `add`.
            **routing: As for `Job.dispatch`.
        """
        await dispatch_in_thread(lambda: self.add(jobs, key=key, **routing))

    def seal(self) -> None:
        """Say that the batch is fully loaded, so that it can finish. Members may still add jobs."""
        completion.seal(self.id)

    def cancel(self) -> None:
        """Seal the batch, and skip the members that have not started, unless it has finished."""
        completion.cancel(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind is None:  # After an error the batch stays open, for the loader's next run.
            self.seal()

    def _record(self) -> BatchRecord:
        batch = record.read(self.id)
        if not batch:
            raise BatchNotFound(f"There is no batch {self.id}. It may have expired.")
        return batch

    def _new_members(
        self, jobs: Iterable[Item], key: Callable[[Item], object] | None, routing: Routing
    ) -> Iterator[NewMember]:
        batch_routing = _routing_of(self._record()) | routing
        for job in jobs:
            plan = as_member(job, routing)
            if key:
                yield self._adder.new_member_with_key(self.id, plan, batch_routing, key(job))
            else:
                yield self._adder.new_member(self.id, plan, batch_routing)


def _routing_of(batch: BatchRecord) -> Routing:
    routing = cast(Routing, dict(batch.routing))
    if not batch.on_default_connection:
        # A connection's URL is not stored. A worker that runs the batch's members was given it.
        own_connection = settings.current().connection
        if own_connection != settings.default_connection():
            routing.setdefault("connection", own_connection)
    return routing


def _status(batch: BatchRecord) -> BatchStatus:
    counts = batch.final_counts
    if not counts:
        counts = shards.count(shards.read_all(batch.id, batch.uses_all_partitions).values())
    return BatchStatus(
        id=batch.id,
        name=batch.name,
        **counts._asdict(),
        queue=batch.routing.get("queue"),
        sealed=batch.sealed,
        cancelled=bool(batch.cancelled_at),
        created_at=datetime.fromtimestamp(batch.created_at, UTC),
        finished_at=datetime.fromtimestamp(batch.finished_at, UTC) if batch.finished_at else None,
    )
