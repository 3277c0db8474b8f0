"""Where an event's jobs run: in a job process on Lambda, and in the caller's process in a test.

The job process stays warm from one event to the next. The first is a fork, which is ready at once.
A replacement is a new interpreter: a second fork would inherit the connections that the app opened
at import, in whatever state the killed process had left them.
"""

import os
import select
import socket
import sys
import time
from collections.abc import Sequence
from contextvars import copy_context
from math import inf
from typing import NamedTuple

from sqsjobs import settings, telemetry
from sqsjobs.core.definition import registry
from sqsjobs.core.execute.process import process
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.core.execute.settlement import Settlement
from sqsjobs.errors import ConfigurationError
from sqsjobs.runner import child, frames, lambda_logs
from sqsjobs.runner.held_job import HeldJob, Stage, StopReason
from sqsjobs.runner.job_process import JobProcess, Owner
from sqsjobs.runner.launch import ChildProcess

MAX_CONCURRENT_JOBS = 100
TICK_S = 0.05


class Deadlines(NamedTuple):
    """An invocation's last moments, on the monotonic clock."""

    stop_jobs_at: float
    cleanup: float  # The seconds that a job then has to unwind.
    kill_at: float  # What is left after this is for the completer.


class Wave(NamedTuple):
    """Jobs that are handed over together."""

    start_by: dict[HeldJob, float | None]  # Each job, with the last moment at which it may start.
    is_concurrent: bool
    first_job: HeldJob | None  # The event's first job, for which the deadline counts as a timeout.

    @property
    def threads(self) -> int:
        return min(len(self.start_by), MAX_CONCURRENT_JOBS) if self.is_concurrent else 1


_process: JobProcess | None = None


def run(wave: Wave, owner: Owner, deadlines: Deadlines, request_id: str) -> None:
    """Run the jobs. Each goes back to `owner` before this returns."""
    if "AWS_LAMBDA_RUNTIME_API" not in os.environ:
        _run_in_this_process(wave, owner)
        return
    job_process = _ready_process(owner, deadlines.stop_jobs_at if _process else inf)
    if job_process is None:
        for job in wave.start_by:
            owner.job_needs_hand_back(job)
        return
    trace_id = os.environ.get("_X_AMZN_TRACE_ID", "")
    job_process.child.send(frames.NewInvocation(request_id, trace_id))
    for job, start_by in wave.start_by.items():
        job_process.give(job, wave.threads, start_by)
    _wait_for_jobs(job_process, wave, deadlines)


def flush_telemetry(give_up_at: float) -> None:
    """Have the job process send what it has buffered, since Lambda is about to freeze it."""
    if _process and _process.is_ready and not _process.is_dead and telemetry.is_buffered():
        _process.is_flushing = True
        _process.child.send(frames.Flush())
        while _process.is_flushing and time.monotonic() < give_up_at:
            if _process.child.has_hung_up:
                return
            _exchange_frames(_process)


def _run_in_this_process(wave: Wave, owner: Owner) -> None:
    def run_one(job: HeldJob) -> tuple[Settlement, float] | None:
        began = time.monotonic()
        start_by = wave.start_by[job]
        if start_by and began > start_by:
            return None
        return process(job.message, None, RuntimeHooks()), time.monotonic() - began

    jobs: Sequence[HeldJob] = list(wave.start_by)
    if wave.threads > 1:
        # This import is slow enough to show in a cold start.
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(wave.threads) as pool:
            futures = [pool.submit(copy_context().run, run_one, job) for job in jobs]
        results = [future.result() for future in futures]
    else:
        results = [run_one(job) for job in jobs]
    for job, result in zip(jobs, results, strict=True):
        if result:
            owner.job_finished(job, *result, None)
        else:
            owner.job_needs_process(job)


def _wait_for_jobs(job_process: JobProcess, wave: Wave, deadlines: Deadlines) -> None:
    next_tick_at = time.monotonic() + TICK_S
    while job_process.jobs:
        _exchange_frames(job_process)
        now = time.monotonic()
        if now >= deadlines.kill_at:
            job_process.kill()
            return
        # A tick looks at every job, so one for each frame would take quadratic time.
        if job_process.jobs and (now >= next_tick_at or job_process.child.has_hung_up):
            next_tick_at = now + TICK_S
            if now >= deadlines.stop_jobs_at:
                _stop_running_jobs(job_process, wave.first_job, deadlines.cleanup)
            job_process.tick()


def _stop_running_jobs(job_process: JobProcess, first_job: HeldJob | None, cleanup: float) -> None:
    for job in job_process.jobs.values():
        if job.stage is not Stage.RUNNING:
            continue
        if job is first_job:  # Only this one has had all the time that the function allows.
            job_process.stop(job, StopReason.TIMEOUT, "It ran into Lambda's deadline.", cleanup)
        else:
            job_process.stop(job, StopReason.RUNTIME, cleanup=cleanup)


def _ready_process(owner: Owner, give_up_at: float) -> JobProcess | None:
    """Return a process that can take jobs, or None if a replacement is not ready in time."""
    global _process
    if _process and not _process.is_dead and (_process.is_closed or _process.child.has_exited()):
        _process.kill()
    if _process is None:
        _process = JobProcess(ChildProcess.fork(_serve_in_fork), owner, time.monotonic, grace=inf)
    elif _process.is_dead:
        _process.child.socket.close()
        _process = JobProcess(_spawn_replacement(), owner, time.monotonic, grace=inf)
    _process.owner = owner
    while not _process.is_ready:
        if time.monotonic() >= give_up_at:
            return None
        _exchange_frames(_process)
        if _process.child.has_hung_up:
            reason = _process.start_error or "See the log above."
            _process.kill()
            raise ConfigurationError(f"The job process died as it started. {reason}")
    return _process


def _serve_in_fork(parent: socket.socket, lifeline: int) -> None:
    lambda_logs.name_request_on_log_records()
    child.serve(parent, lifeline)


def _spawn_replacement() -> ChildProcess:
    # The function's handler may be the user's own module, which imports jobs and sets things up.
    handler_module = os.environ.get("_HANDLER", "").rpartition(".")[0].replace("/", ".")
    job_modules = [job_class.__module__ for job_class in registry.jobs().values()]
    modules = [
        name for name in dict.fromkeys([handler_module, *job_modules]) if name in sys.modules
    ]
    load_app = frames.LoadApp(
        command_line={},
        default_options={},
        log_format="lambda",
        modules=modules,
        configured=settings.configured(),
    )
    return ChildProcess.spawn(load_app, os.environ, sys.path)


def _exchange_frames(job_process: JobProcess) -> None:
    """Send what is queued, wait a moment for the process, and act on what it says."""
    connection = job_process.child.socket
    to_write = [] if job_process.child.flush() else [connection]
    select.select([connection], to_write, [], TICK_S)
    job_process.read()
