"""A batch that has been dispatched: watching it, adding to it, cancelling it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Self, TypeVar, Unpack, cast
from uuid import UUID

from sqsjobs.core.dispatch.prepared import Routing
from sqsjobs.core.dispatch.transactions import dispatch_in_thread
from sqsjobs.core.job import Job
from sqsjobs.errors import DefinitionError, DispatchError, SqsJobsError
from sqsjobs.workflows import endings, headers, loading, pages
from sqsjobs.workflows.headers import Header
from sqsjobs.workflows.identity import derive, key_text
from sqsjobs.workflows.loading import Newcomer, Source
from sqsjobs.workflows.steps import Part, as_member, checked

Item = TypeVar("Item", bound=Job | Part)


class BatchNotFound(SqsJobsError, LookupError):
    """No batch has that id, or it has expired."""


@dataclass(frozen=True)
class BatchStatus:
    """A batch at one moment."""

    id: str
    name: str
    total: int
    done: int
    failed: int
    skipped: int
    queue: str | None  # the one that it was dispatched to, if it named one
    sealed: bool
    cancelled: bool
    created_at: datetime
    finished_at: datetime | None

    @property
    def pending(self) -> int:
        return self.total - self.done - self.failed - self.skipped

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def progress(self) -> float:
        """The share that has ended, from 0 to 1. It is 0 until the batch is sealed."""
        return (1 - self.pending / (self.total or 1)) if self.sealed else 0.0

    @property
    def state(self) -> str:
        if self.cancelled and (self.done < self.total or not self.total):
            return "cancelled" if self.finished else "cancelling"
        return "finished" if self.finished else "running" if self.sealed else "open"

    def summary(self) -> dict[str, Any]:
        derived = {
            name: getattr(self, name) for name in ("state", "pending", "progress", "finished")
        }
        return {
            name: value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
            for name, value in (asdict(self) | derived).items()
        }


class Batch:
    """Each attribute is read from the store when it is asked for. `status()` reads all at once."""

    def __init__(self, id: str, source: Source | None = None, routing: Routing | None = None):
        self.id = id
        self._source, self._routing = source or Source(), routing or {}

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    @classmethod
    def get(cls, id: str) -> Self:
        """Raises BatchNotFound."""
        try:
            found = cls(str(UUID(str(id).strip())))
        except ValueError:
            raise BatchNotFound(f"{str(id)[:50]!r} is not a batch's id.") from None
        found._header()
        return found

    @staticmethod
    def recent(limit: int = 20) -> list[BatchStatus]:
        """The newest batches, newest first."""
        with ThreadPoolExecutor(loading.THREADS) as pool:
            found = filter(None, pool.map(headers.read, islice(headers.listed(), limit)))
            return list(pool.map(_status, found))

    def status(self) -> BatchStatus:
        return _status(self._header())

    @property
    def name(self) -> str:
        return self._header().name

    @property
    def total(self) -> int:
        return self.status().total

    @property
    def done(self) -> int:
        return self.status().done

    @property
    def failed(self) -> int:
        return self.status().failed

    @property
    def skipped(self) -> int:
        return self.status().skipped

    @property
    def pending(self) -> int:
        return self.status().pending

    @property
    def progress(self) -> float:
        return self.status().progress

    @property
    def sealed(self) -> bool:
        return self._header().sealed

    @property
    def finished(self) -> bool:
        return bool(self._header().finished_at)

    @property
    def cancelled(self) -> bool:
        return bool(self._header().cancelled_at)

    def add(
        self,
        jobs: Iterable[Item],
        *,
        key: Callable[[Item], str | int | UUID] | None = None,
        **routing: Unpack[Routing],
    ) -> None:
        """Queue more members. Of those with the same `key`, the batch takes only the first."""
        if isinstance(jobs, Job) or not isinstance(jobs, Iterable):
            raise DefinitionError("add() takes a list or generator of jobs. Write add([job]).")
        unread = iter(jobs)
        newcomers = self._newcomers(unread, key, self._routing | checked(routing))
        try:
            loading.load(self.id, self._source, newcomers)
        except DispatchError as error:
            text = f"The batch {self.id} is not fully loaded. {error}"
            rest: Iterator[Any] = unread
            raise DispatchError(text, error.jobs, error.errors, rest) from None

    async def aadd(
        self,
        jobs: Iterable[Item],
        *,
        key: Callable[[Item], str | int | UUID] | None = None,
        **routing: Unpack[Routing],
    ) -> None:
        await dispatch_in_thread(lambda: self.add(jobs, key=key, **routing))

    def seal(self) -> None:
        """Say that all is loaded, so that the batch can finish. Members may still add to it."""
        endings.seal(self.id)

    def cancel(self) -> None:
        """Skip the members that have not started. A finished batch is left as it is."""
        endings.cancel(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        if kind is None:  # else it stays open, for the loader's next run
            self.seal()

    def _header(self) -> Header:
        if header := headers.read(self.id):
            return header
        raise BatchNotFound(f"There is no batch {self.id}. It may have expired.")

    def _newcomers(
        self, jobs: Iterable[Item], key: Callable[[Item], object] | None, routing: Routing
    ) -> Iterator[Newcomer]:
        source, default = self._source, cast(Routing, self._header().routing) | routing
        for job in jobs:
            member = as_member(job, routing)
            if key:
                id = derive(self.id, "key", key_text(key(job), "A member's key"))
                page = pages.place(source.run, next(source.keyed_positions))
            else:
                at = next(source.positions)
                id = derive(self.id, source.stream, at, source.repeats and member.identity())
                page = pages.place(source.stream, at)
            yield Newcomer(member.prepare(id, default), page, bool(key))


def _status(header: Header) -> BatchStatus:
    counts = header.counts or pages.count(pages.survey(header.id, header.wide).values())
    return BatchStatus(
        header.id,
        header.name,
        *counts,
        queue=header.routing.get("queue"),
        sealed=header.sealed,
        cancelled=bool(header.cancelled_at),
        created_at=datetime.fromtimestamp(header.created_at, UTC),
        finished_at=datetime.fromtimestamp(header.finished_at, UTC) if header.finished_at else None,
    )
