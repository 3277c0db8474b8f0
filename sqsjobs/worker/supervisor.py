"""The worker's event loop: it decides how much to hold, and when to stop."""

import asyncio
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from typing import Any

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import BATCH, Connection, Message, short_name
from sqsjobs.core.execute.process import must_run_alone
from sqsjobs.core.execute.settle import Disposition, hand_back_as_copy, needs_copy
from sqsjobs.runner.task import Report, Task
from sqsjobs.worker.buffer import Buffer
from sqsjobs.worker.config import Config
from sqsjobs.worker.leases import Leases
from sqsjobs.worker.poller import LONG_WAIT, Poller
from sqsjobs.worker.pool import Pool

TICK, IDLE_TICK = 0.05, 0.25
BUFFER_SECONDS, MAX_BUFFER, MAX_BUFFER_BYTES = 0.25, 400, 32 * 2**20
MAX_HELD_BESIDES = 2000  # deletes not yet confirmed, and FIFO jobs waiting in line
STALE_WHEN_STALLED, STALE, STALE_IN_LINE = 0.5, 2, 60
WORN_RECEIVES = 20

Chore = Callable[["Supervisor"], Coroutine[Any, Any, None]]
"""Runs beside the jobs, and is cancelled when the worker has finished."""


class Supervisor:
    def __init__(self, config: Config, connection: Connection) -> None:
        self.config, self.connection = config, connection
        self._loop = asyncio.get_running_loop()
        self._feed = connection.open_async()
        self.intake = Poller(self._feed, config, self)
        self.leases = Leases(self._feed, config.lease, self)
        self.backlog = Buffer(config.queues)
        self.pool = Pool(config, self, self.wake)
        self.observers: list[Callable[[str, Report], None]] = []  # given the queue and each run
        self.accepting_paused = False  # it takes no new work for now
        self.stopping = False
        self.signalled = False
        self.jobs_run = 0
        self.ticked_at = self._settled_at = self._started_at = time.monotonic()
        self._limits = {queue: connection.limits(queue) for queue in config.queues}
        self._background: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None
        self._woken = False
        self._solo: Task | None = None
        self._body_size = 1
        self._exit_by = inf

    async def run(self, chores: Iterable[Chore]) -> None:
        self._loop.set_default_executor(ThreadPoolExecutor(64))
        self._loop.set_exception_handler(self._on_fault)
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._on_signal, number)
        beside = [self._watch(asyncio.create_task(chore(self))) for chore in chores]
        try:
            while not self._is_finished():
                self._tick()
                await asyncio.sleep(TICK if self.stopping or not self.is_idle else IDLE_TICK)
        finally:
            self.pool.kill()
            for task in (*beside, *self._background):
                task.cancel()
            await asyncio.gather(*beside, *self._background, return_exceptions=True)
            await self._feed.close()
        if self._error:
            raise self._error

    @property
    def is_idle(self) -> bool:
        backlog = self.backlog
        return not (self.pool.load or backlog.ready or backlog.urgent or self.leases.ending)

    def running_timeouts(self) -> list[float]:
        """Return the timeout, in seconds, of each job that is running now."""
        tasks = [task for runner in self.pool.runners for task in runner.tasks.values()]
        return [round(task.deadline - task.began, 3) for task in tasks if task.stage == "running"]

    def stop(self, reason: str, grace: float = inf) -> None:
        """Take no more work. What is running gets `grace` seconds, and then goes back."""
        if not self.stopping:
            log.info("Stopping: %s.", reason)
        self.stopping = True
        self._exit_by = min(self._exit_by, time.monotonic() + max(grace, LONG_WAIT) + 4)
        for runner in self.pool.runners:
            runner.close(grace)
            if self.config.max_jobs > self.jobs_run:
                runner.tell("stopping")
        self.wake()

    def abort(self, error: BaseException) -> None:
        self._error = self._error or error
        self.stop("it cannot go on", self.config.grace)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._watch(self._loop.create_task(work))
        self._background.add(task)

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._loop.call_soon(self._advance)

    # What the parts report.

    def arrived(self, messages: list[Message]) -> None:
        tasks = [Task(message) for message in messages]
        self.leases.hold(tasks)
        for task in tasks:
            self._body_size = len(task.message.body)
            if not self._solo and must_run_alone(task.message) and self.backlog.has_turn(task):
                self._solo, task.alone = task, True
            self.backlog.add(task)

    def finished(
        self, task: Task, disposition: Disposition, seconds: float, report: Report | None
    ) -> None:
        self.pool.learn(seconds)
        self._settled_at = time.monotonic()
        self._let_go(task, disposition.hide_for)
        if report:
            self.jobs_run += 1
            for observe in self.observers:
                observe(short_name(task.message.queue), report)

    def returned(self, task: Task) -> None:
        if task.interrupted:
            self._hand_back(task)
        elif self.leases.holds(task):
            self.backlog.put_back(task)

    def lease_lost(self, task: Task) -> None:
        self.pool.stop(task)
        self.backlog.remove(lambda each: each is task)
        with suppress(ValueError):
            self.backlog.urgent.remove(task)
        self._let_go(task, 0)

    def lease_ended(self, task: Task, deleted: bool) -> None:
        # The 12 hours that a lease can last run from the receive, so old ones start afresh.
        if deleted and clock.now() - task.message.received_at < STALE_IN_LINE:
            self.backlog.advance(task)
        else:
            self._cut_line(task, 0)
        self.wake()

    # Keeping things moving.

    def _advance(self) -> None:
        self._woken, now = False, time.monotonic()
        budget = self.config.max_jobs - self.jobs_run - self.pool.load
        if self._takes_nothing or self.intake.any_paused:
            self._shed(self._is_unwanted)
        if self.backlog.ready or self.backlog.urgent:
            self.pool.place(self.backlog, budget, now)
        self.pool.flush()
        self.leases.flush(now)
        if not (self._takes_nothing or self.backlog.urgent):
            self._refill(now)

    def _refill(self, now: float) -> None:
        if self.leases.ending + self.backlog.in_line > MAX_HELD_BESIDES:
            return
        runners, buffer = self.pool.open(), 0
        slots = len(runners) * self.config.concurrency
        if not self._is_stalled(now):
            expected = BUFFER_SECONDS * slots / max(self.pool.typical, 1e-6)
            buffer = int(min(expected, MAX_BUFFER, MAX_BUFFER_BYTES / self._body_size))
        room = slots + buffer - sum(len(runner.tasks) for runner in runners) - self.backlog.ready
        budget = self.config.max_jobs - self.jobs_run - self.pool.load - self.backlog.ready
        least = max(min(buffer // 2, BATCH, budget), 1)
        self.intake.refill(now, int(min(room, budget)), int(least))

    def _tick(self) -> None:
        now = self.ticked_at = time.monotonic()
        # A job that was killed needs a live process to settle it, even while we stop.
        wanted = int(bool(self.backlog.urgent)) if self.stopping else self.config.processes
        self.pool.tick(now, wanted)
        self.leases.renew(now)
        if self.backlog.ready:  # let other workers have what we will not start soon
            oldest = clock.now() - (STALE_WHEN_STALLED if self._is_stalled(now) else STALE)
            self._shed(lambda task: task.message.received_at < oldest and not task.line)
            self._shed(lambda task: task.message.received_at < oldest - STALE_IN_LINE)
        if self.stopping:
            for runner in self.pool.runners if not wanted else ():
                runner.close()
        elif reason := self._reason_to_stop(now):
            self.stop(reason)
        self._advance()

    def _reason_to_stop(self, now: float) -> str | None:
        if self.jobs_run >= self.config.max_jobs:
            return f"{self.jobs_run} job(s) have run"
        if now - self._started_at >= self.config.max_time:
            return "--max-time has passed"
        empty = self.is_idle and self.intake.found_nothing_since(self._settled_at)
        return "the queues are empty" if empty and self.config.stop_when_empty else None

    def _is_finished(self) -> bool:
        done = self.stopping and self.is_idle and not (self.pool.runners or self._background)
        return done or time.monotonic() >= self._exit_by

    def _is_stalled(self, now: float) -> bool:
        return now - self._settled_at > STALE_WHEN_STALLED and not self.pool.free_slots()

    @property
    def _takes_nothing(self) -> bool:
        return self.stopping or self.accepting_paused or self._solo is not None

    def _is_unwanted(self, task: Task) -> bool:
        return self._takes_nothing or self.intake.sources[task.message.queue].paused

    # Letting messages go.

    def _shed(self, unwanted: Callable[[Task], bool]) -> None:
        tasks = self.backlog.remove(unwanted)
        if self.stopping:
            tasks += [task for task in self.backlog.urgent if not task.verdict]
            self.backlog.urgent = deque(task for task in self.backlog.urgent if task.verdict)
        for task in tasks:
            self._hand_back(task)

    def _hand_back(self, task: Task) -> None:
        limits = self._limits[task.message.queue]
        if self.leases.holds(task) and needs_copy(task.message, limits, task.checkpoint):
            self.spawn(self._hand_back_as_copy(task))
        else:
            self._let_go(task, 0)

    async def _hand_back_as_copy(self, task: Task) -> None:
        arguments = task.message, self.connection, task.checkpoint
        self._let_go(task, (await asyncio.to_thread(hand_back_as_copy, *arguments)).hide_for)
        self.wake()

    def _let_go(self, task: Task, hide_for: int | None) -> None:
        self.leases.end(task, hide_for)
        if task is self._solo:
            self._solo = None
        if task.line and hide_for is not None:
            self._cut_line(task, hide_for)

    def _cut_line(self, task: Task, wait: int) -> None:
        behind = self.backlog.cut(task)
        for each in behind:
            self.leases.end(each, 0)
        if task.message.receives >= WORN_RECEIVES:
            # Each round costs those behind it a receive too, unless they are left on the queue.
            source = self.intake.sources[task.message.queue]
            source.singly_until = max(source.singly_until, time.monotonic() + 20 * (wait + 1))

    # Faults and signals.

    def _watch(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.abort(error)  # better to be restarted than to live on without a poller

    def _on_fault(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context:
            self.abort(context["exception"])
        else:
            loop.default_exception_handler(context)

    def _on_signal(self, number: signal.Signals) -> None:
        if self.signalled and number == signal.SIGINT:
            self.pool.kill()
            os._exit(130)
        self.signalled = True
        self.stop(f"got {number.name} (Ctrl-C once more exits at once)", self.config.grace)
