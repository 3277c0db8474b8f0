"""Every message that the worker holds: renewed until it is deleted or given back, in batches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Coroutine
from typing import Any, NamedTuple, Protocol

from sqsjobs._util.logs import log
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import BATCH, Refusals
from sqsjobs.errors import AccessDenied, QueueNotFound, ServiceError, SqsJobsError, Unavailable
from sqsjobs.runner.task import Task

LINGER = 0.1  # how long a delete waits for others to share its request


class Holder(Protocol):
    def spawn(self, work: Coroutine[Any, Any, None]) -> None: ...
    def abort(self, error: SqsJobsError) -> None: ...
    def lease_lost(self, task: Task) -> None: ...
    def lease_ended(self, task: Task, deleted: bool) -> None:
        """Only for FIFO, whose next job waits for this."""


class _Ending(NamedTuple):
    task: Task
    hide_for: int | None
    give_up_at: float


class Leases:
    def __init__(self, feed: AsyncConnection, seconds: int, holder: Holder) -> None:
        self._feed, self._seconds, self._holder = feed, seconds, holder
        self._expiry: dict[Task, float] = {}
        self._renewals: dict[Task, asyncio.Event] = {}
        self._deletes: defaultdict[str, list[_Ending]] = defaultdict(list)
        self._hides: defaultdict[str, list[_Ending]] = defaultdict(list)
        self._flush_at = self._scan_at = 0.0
        self.ending = 0  # deletes and hand-backs that are not confirmed yet

    def hold(self, tasks: list[Task]) -> None:
        self._expiry.update(dict.fromkeys(tasks, time.monotonic() + self._seconds))

    def holds(self, task: Task) -> bool:
        return task in self._expiry

    def end(self, task: Task, hide_for: int | None) -> None:
        """Stop renewing. Delete the message, or leave it hidden for so many seconds."""
        expiry = self._expiry.pop(task, 0)
        if hide_for is None:  # worth trying even if the lease has lapsed
            ending = _Ending(task, None, time.monotonic() + 2 * self._seconds)
            self._deletes[task.message.queue].append(ending)
        elif expiry:
            self._hides[task.message.queue].append(_Ending(task, hide_for, expiry))
        else:
            return
        self.ending += 1
        if task.line or hide_for is not None:
            self._flush_at = 0

    def flush(self, now: float) -> None:
        """Send the full batches, and the rest once they have lingered."""
        everything = now >= self._flush_at
        for waiting in (self._deletes, self._hides):
            for queue, endings in waiting.items():
                while len(endings) >= BATCH or (endings and everything):
                    self._holder.spawn(self._finish(queue, endings[:BATCH]))
                    del endings[:BATCH]
                    self._flush_at = now + LINGER

    def renew(self, now: float) -> None:
        if now < self._scan_at:
            return
        self._scan_at = now + min(self._seconds / 20, 1)
        left = {task: expiry - now for task, expiry in self._expiry.items()}
        if min(left.values(), default=self._seconds) > self._seconds * 2 / 3:
            return
        due: defaultdict[str, list[Task]] = defaultdict(list)
        for task, seconds in left.items():
            if seconds < self._seconds / 10:  # so that the job is stopped before it is seen again
                self._lose(task, "it could not be renewed in time")
            elif seconds < self._seconds * 5 / 6 and task not in self._renewals:
                due[task.message.queue].append(task)
        for queue, tasks in due.items():
            for start in range(0, len(tasks), BATCH):
                batch = tasks[start : start + BATCH]
                self._renewals.update(dict.fromkeys(batch, asyncio.Event()))
                self._holder.spawn(self._renew(queue, batch))

    async def _renew(self, queue: str, tasks: list[Task]) -> None:
        expiry = time.monotonic() + self._seconds
        entries = [(task.message.handle, self._seconds) for task in tasks]
        refused = await self._attempt(self._feed.hide(queue, entries), len(tasks))
        for index, task in enumerate(tasks):
            self._renewals.pop(task).set()
            error = refused.get(index)
            if not error and task in self._expiry:
                self._expiry[task] = expiry
            elif type(error) is ServiceError:
                self._lose(task, str(error))

    async def _finish(self, queue: str, endings: list[_Ending]) -> None:
        pause = 0.05
        while endings:
            refused = await self._attempt(self._request(queue, endings), len(endings))
            again = []
            for index, ending in enumerate(endings):
                task, error = ending.task, refused.get(index)
                if isinstance(error, Unavailable) and time.monotonic() < ending.give_up_at:
                    again.append(ending)
                    continue
                self.ending -= 1
                if error and ending.hide_for is None:
                    log.warning("Message %s may be delivered again. %s", task.message.id, error)
                if task.line:
                    self._holder.lease_ended(task, ending.hide_for is None and not error)
            if endings := again:
                await asyncio.sleep(pause := min(pause * 2, 2))

    async def _request(self, queue: str, endings: list[_Ending]) -> Refusals:
        if endings[0].hide_for is None:
            return await self._feed.delete(queue, [each.task.message.handle for each in endings])
        for ending in endings:  # a renewal that landed later would overwrite this
            if renewal := self._renewals.get(ending.task):
                await renewal.wait()
        entries = [(each.task.message.handle, each.hide_for or 0) for each in endings]
        return await self._feed.hide(queue, entries)

    async def _attempt(self, call: Awaitable[Refusals], count: int) -> Refusals:
        try:
            return await call
        except (AccessDenied, QueueNotFound) as error:
            self._holder.abort(error)  # going on would only run jobs twice
            return dict.fromkeys(range(count), error)
        except SqsJobsError as error:
            return dict.fromkeys(range(count), Unavailable(str(error)))

    def _lose(self, task: Task, reason: str) -> None:
        if self._expiry.pop(task, None):
            log.warning("The lease on message %s is lost: %s", task.message.id, reason)
            self._holder.lease_lost(task)
