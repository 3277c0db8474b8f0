"""The worker's event loop. It joins the parts, and decides how much to hold and when to stop.

It runs no job and never blocks, so that no job can keep it from renewing leases.
"""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from math import inf
from typing import Any

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import BATCH, Connection, Message, QueueInfo, short_name
from sqsjobs.core.execute import hand_back, redrive
from sqsjobs.core.execute.runtime_hooks import Report
from sqsjobs.core.execute.settlement import MAKE_VISIBLE, Settlement
from sqsjobs.runner import frames
from sqsjobs.runner.held_job import HeldJob, Stage
from sqsjobs.worker.buffer import Buffer
from sqsjobs.worker.completer import Completer
from sqsjobs.worker.config import Config
from sqsjobs.worker.launcher import Launcher, LoopProcessFactory
from sqsjobs.worker.leases import Leases
from sqsjobs.worker.poller import LONG_WAIT_S, Poller
from sqsjobs.worker.pool import Pool

TICK_S = 0.05
IDLE_TICK_S = 0.25

# The buffer holds as many jobs as the worker expects to start in this time, within these limits.
BUFFER_S = 0.25
MAX_BUFFERED_JOBS = 400
MAX_BUFFERED_BYTES = 32 * 2**20
# Polling stops while this many messages wait for the completer, or behind others of a FIFO group.
MAX_MESSAGES_WAITING = 2000

# A job that has not started this long after its receive is handed back, for other workers to take.
HAND_BACK_AFTER_S = 2
HAND_BACK_WHEN_STALLED_AFTER_S = 0.5
HAND_BACK_FIFO_AFTER_S = 60
MANY_RECEIVES = 20

BackgroundTask = Callable[["Supervisor"], Coroutine[Any, Any, None]]
"""Runs beside the jobs, and is cancelled when the worker has finished."""


class Supervisor:
    """One worker. It is the `Coordinator` of its parts, and the `Owner` of its job processes."""

    def __init__(
        self,
        config: Config,
        connection: Connection,
        launcher: Launcher,
        limits: Mapping[str, QueueInfo],
        first_round_trip: float,
    ) -> None:
        self.config = config
        self.connection = connection
        self.observers: list[Callable[[str, Report], None]] = []  # Given each run and its queue.
        self.accepting_paused = False
        self.stopping = False
        self.was_signalled = False
        self.jobs_run = 0

        self._loop = asyncio.get_running_loop()
        self._spawned: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None
        self._is_wake_scheduled = False
        self._started_at = self.now()
        self._last_finish_at = self._started_at
        self._exit_by = inf
        self._last_body_size = 1

        self._async_connection = connection.open_async()
        self.leases = Leases(self._async_connection, config.lease, self, self._on_lease_lost)
        self.completer = Completer(
            self._async_connection, limits, self.leases, self, self._on_fifo_job_left
        )
        self.poller = Poller(
            self._async_connection,
            config,
            self,
            self._on_messages,
            round_trip=lambda: self.completer.round_trip or first_round_trip,
            known_empty=[queue for queue in config.queues if not limits[queue].visible],
        )
        self.buffer = Buffer(config.queues)
        self.pool = Pool(config, LoopProcessFactory(launcher, config, self, self.wake), self.now)

    async def run(self, background_tasks: Iterable[BackgroundTask]) -> None:
        """Work until told to stop. Raise the error that stopped the worker, if one did."""
        self._loop.set_default_executor(ThreadPoolExecutor(64))
        self._loop.set_exception_handler(self._on_loop_error)
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._on_signal, number)
        background = [self._create_task(task(self)) for task in background_tasks]
        try:
            while not self._has_finished():
                self._tick()
                await asyncio.sleep(IDLE_TICK_S if self.is_idle and not self.stopping else TICK_S)
        finally:
            self.pool.kill_all()
            for task in (*background, *self._spawned):
                task.cancel()
            await asyncio.gather(*background, *self._spawned, return_exceptions=True)
            await self._async_connection.close()
        if self._error:
            raise self._error

    @property
    def is_idle(self) -> bool:
        """Whether the worker holds no message."""
        return not (self.pool.job_count or self.buffer.has_jobs or self.completer.pending)

    def running_timeouts(self) -> list[float]:
        """Return the timeout, in seconds, of each job that is running now."""
        return [job.time_limit for job in self.pool.running_jobs() if job.stage is Stage.RUNNING]

    def stop(self, reason: str, grace: float = inf) -> None:
        """Take no more work. Running jobs get `grace` seconds, and are then handed back."""
        if not self.stopping:
            log.info("Stopping: %s.", reason)
        self.stopping = True
        # An open poll cannot be cancelled, and what it brings has to be handed back.
        self._exit_by = min(self._exit_by, self.now() + max(grace, LONG_WAIT_S) + 4)
        for process in self.pool.processes:
            process.close(grace)
            if self.jobs_run < self.config.max_jobs:
                process.child.send(frames.Stopping())
        self.wake()

    # The `Coordinator` protocol.

    def now(self) -> float:
        return time.monotonic()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._spawned.add(self._create_task(work))

    def wake(self, after: float = 0) -> None:
        if after:
            self._loop.call_later(after, self.wake)
        elif not self._is_wake_scheduled:
            self._is_wake_scheduled = True
            self._loop.call_soon(self._move_work_along)

    def abort(self, error: BaseException) -> None:
        self._error = self._error or error
        self.stop("it cannot go on", self.config.grace)

    # The `Owner` protocol, by which job processes give jobs back.

    def job_finished(
        self, job: HeldJob, settlement: Settlement, seconds: float, report: Report | None
    ) -> None:
        self.pool.note_job_time(seconds)
        self._last_finish_at = self.now()
        self.completer.complete(job, settlement)
        if report:
            self.jobs_run += 1
            for observe in self.observers:
                observe(short_name(job.message.queue), report)

    def job_needs_process(self, job: HeldJob) -> None:
        if self.leases.holds(job):
            self.buffer.put_back(job)

    def job_needs_hand_back(self, job: HeldJob) -> None:
        if self.leases.holds(job):
            self.completer.hand_back(job)

    # What the other parts report.

    def _on_messages(self, messages: list[Message]) -> None:
        jobs = [HeldJob(message) for message in messages]
        self.leases.hold(jobs)
        for job in jobs:
            self._last_body_size = len(job.message.body)
            if hand_back.is_early(job.message):
                self.completer.hand_back(job, as_copy=True)
            else:
                job.must_run_alone = redrive.must_run_alone(job.message)
                self.buffer.add(job)

    def _on_lease_lost(self, job: HeldJob) -> None:
        self.pool.stop_job(job)
        self.buffer.remove(lambda each: each is job)
        self._on_fifo_job_left(job, hidden_for=0)

    def _on_fifo_job_left(self, job: HeldJob, hidden_for: int | None) -> None:
        """Start the next job of the group if this one was deleted. Otherwise hand them all back."""
        # A lease ends 12 hours after its receive, so a job must not wait here for long first.
        is_fresh = clock.now() - job.message.received_at < HAND_BACK_FIFO_AFTER_S
        if hidden_for is None and is_fresh:
            self.buffer.finish_fifo_job(job)
            return
        for behind in self.buffer.fifo_order.abandon(job.fifo_group, job):
            self.completer.complete(behind, MAKE_VISIBLE)
        if job.fifo_group and job.message.receives >= MANY_RECEIVES:
            # Each time that this job comes again, those behind it would use up a receive too.
            queue = self.poller.queues[job.message.queue]
            until = self.now() + 20 * ((hidden_for or 0) + 1)
            queue.one_message_at_a_time_until = max(queue.one_message_at_a_time_until, until)

    # Keeping work moving.

    def _tick(self) -> None:
        self.pool.tick(self.buffer, self.stopping)
        self.leases.renew()
        if self.buffer.has_jobs:
            self._hand_back_what_will_not_start_soon()
        if not self.stopping and self.jobs_run >= self.config.max_jobs:
            self.stop(f"{self.jobs_run} job(s) have run")
        elif not self.stopping and self.now() - self._started_at >= self.config.max_time:
            self.stop("--max-time has passed")
        self._move_work_along()

    def _move_work_along(self) -> None:
        self._is_wake_scheduled = False
        if self.config.stop_when_empty and not self.stopping and self._is_out_of_work():
            self.stop("the queues are empty")
        takes_new_jobs = not (self.stopping or self.accepting_paused)
        if not takes_new_jobs or self.poller.has_paused_queue:
            self._hand_back(self._is_unwanted)
        if self.buffer.has_jobs:
            self.pool.give_out(self.buffer, self._jobs_left_to_start())
        self.pool.flush()
        self.completer.flush()
        if takes_new_jobs:
            self._poll_for_more()

    def _poll_for_more(self) -> None:
        if self.completer.pending + self.buffer.fifo_order.size > MAX_MESSAGES_WAITING:
            return
        processes = self.pool.accepting()
        slots = len(processes) * self.config.concurrency
        buffer_size = 0
        if not self._is_stalled():
            expected = BUFFER_S * slots / max(self.pool.typical_job_seconds, 1e-6)
            affordable = MAX_BUFFERED_BYTES / self._last_body_size
            buffer_size = int(min(expected, MAX_BUFFERED_JOBS, affordable))
        room = slots + buffer_size - sum(len(each.jobs) for each in processes) - self.buffer.ready
        budget = self._jobs_left_to_start() - self.buffer.ready
        # When jobs are quick, it is cheaper to wait until a poll can ask for a full batch.
        least = max(min(buffer_size // 2, BATCH, budget), 1)
        self.poller.refill(int(min(room, budget)), int(least))

    def _jobs_left_to_start(self) -> float:
        return self.config.max_jobs - self.jobs_run - self.pool.job_count

    def _is_stalled(self) -> bool:
        """Whether every slot is taken by a job that is slower than the recent ones."""
        since_last_finish = self.now() - self._last_finish_at
        return since_last_finish > HAND_BACK_WHEN_STALLED_AFTER_S and not self.pool.free_slots()

    def _is_out_of_work(self) -> bool:
        return self.poller.all_empty_since(self._last_finish_at) and self.is_idle

    def _is_unwanted(self, job: HeldJob) -> bool:
        if job.charge or (job.has_run and not self.stopping):
            return False  # It has run, and needs a process only to be settled.
        is_paused = self.accepting_paused or self.poller.queues[job.message.queue].is_paused
        return self.stopping or is_paused

    def _hand_back_what_will_not_start_soon(self) -> None:
        cannot_start_processes = (
            self.pool.failed_starts or self.now() - self.pool.last_ready_at > self.config.lease
        )
        if cannot_start_processes and not self.pool.accepting():
            self._hand_back(lambda job: True)
            return
        now = clock.now()
        limit = HAND_BACK_WHEN_STALLED_AFTER_S if self._is_stalled() else HAND_BACK_AFTER_S

        def has_waited_too_long(job: HeldJob) -> bool:
            if job.must_run_alone and not job.charge:
                return bool(self.pool.failed_starts)
            age = now - job.message.received_at
            return not job.has_run and age > limit + (
                HAND_BACK_FIFO_AFTER_S if job.fifo_group else 0
            )

        self._hand_back(has_waited_too_long)

    def _hand_back(self, is_unwanted: Callable[[HeldJob], bool]) -> None:
        for job in self.buffer.remove(is_unwanted):
            self.completer.hand_back(job)

    def _has_finished(self) -> bool:
        all_done = self.stopping and self.is_idle and not (self.pool.processes or self._spawned)
        return all_done or self.now() >= self._exit_by

    # Errors and signals.

    def _create_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._spawned.discard(task)
        error = None if task.cancelled() else task.exception()
        if error:  # It is better to be restarted than to live on with a part missing.
            self.abort(error)

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context:  # One of our callbacks raised.
            self.abort(context["exception"])
        else:
            loop.default_exception_handler(context)

    def _on_signal(self, number: signal.Signals) -> None:
        if self.was_signalled and number == signal.SIGINT:
            self.pool.kill_all()
            os._exit(130)
        self.was_signalled = True
        self.stop(f"got {number.name} (Ctrl-C once more exits at once)", self.config.grace)
