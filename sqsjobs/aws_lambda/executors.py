"""Where an event's jobs run: in a warm runner on Lambda, and in this process anywhere else."""

import os
import select
import time
from contextvars import copy_context
from math import inf
from typing import Protocol

from sqsjobs import telemetry
from sqsjobs.core.execute.process import process
from sqsjobs.core.execute.runtime_hooks import RuntimeHooks
from sqsjobs.core.execute.settle import Disposition
from sqsjobs.errors import ConfigurationError
from sqsjobs.runner.parent import Runner
from sqsjobs.runner.task import Owner, Task

MAX_CONCURRENT = 100
PATIENCE = 4  # for storing an outcome during an outage
TICK = 0.05

Wave = list[tuple[Task, float | None]]
"""Tasks to run, each with the last moment at which it may start."""


class Invoker(Owner, Protocol):
    first: Task | None
    stop_at: float  # jobs are stopped then
    cleanup: float
    give_up_at: float  # and so is storing their outcomes


def run(wave: Wave, concurrently: bool, invoker: Invoker) -> None:
    threads = min(len(wave), MAX_CONCURRENT) if concurrently and len(wave) > 1 else 0
    (_in_runner if "AWS_LAMBDA_RUNTIME_API" in os.environ else _here)(wave, threads, invoker)


def _here(wave: Wave, threads: int, invoker: Invoker) -> None:
    def run_one(task: Task, start_by: float | None) -> tuple[Disposition, float] | None:
        began, watch = time.monotonic(), RuntimeHooks()
        if start_by and began > start_by:
            return None
        watch.patience = PATIENCE
        return process(task.message, None, watch), time.monotonic() - began

    if threads:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(copy_context().run, run_one, task, by) for task, by in wave]
        results = [future.result() for future in futures]
    else:
        results = [run_one(*entry) for entry in wave]
    for (task, _), result in zip(wave, results, strict=True):
        invoker.finished(task, *result, None) if result else invoker.returned(task)


_runner: Runner | None = None


def _in_runner(wave: Wave, threads: int, invoker: Invoker) -> None:
    runner = _warm_runner(invoker)
    if trace := os.environ.get("_X_AMZN_TRACE_ID"):
        runner.tell("environ", {"_X_AMZN_TRACE_ID": trace})
    for task, start_by in wave:
        runner.give(task, threads, start_by)
    while runner.tasks:
        _wait(runner)
        now = time.monotonic()
        if now >= invoker.give_up_at:
            return runner.kill()
        if now >= invoker.stop_at:
            for task in runner.tasks.values():
                if task.stage == "running":
                    # Only the first had all the time that the function allows.
                    late = "It ran into Lambda's deadline." if task is invoker.first else None
                    runner.stop(task, late, invoker.cleanup)
        if runner.tasks:
            runner.tick()


def flush_telemetry(give_up_at: float) -> None:
    """Lambda freezes the runner as soon as the handler returns."""
    if _runner and not _runner.dead and telemetry.is_buffered():
        _runner.flushing = True
        _runner.tell("flush")
        while _runner.flushing and not _runner.hung_up and time.monotonic() < give_up_at:
            _wait(_runner)


def _warm_runner(invoker: Invoker) -> Runner:
    global _runner
    if _runner and not _runner.dead and (_runner.closed or _runner.process.has_exited()):
        _runner.kill()
    if not _runner or _runner.dead:
        if _runner:
            _runner.process.socket.close()
        _runner = Runner(invoker, setup=None, grace=inf, patience=PATIENCE)
        while not _runner.ready:
            _wait(_runner)
            if _runner.hung_up:
                raise ConfigurationError("The job process died as it started. See the log above.")
    _runner.owner = invoker
    return _runner


def _wait(runner: Runner) -> None:
    socket = runner.process.socket
    select.select([socket], [] if runner.flush() else [socket], [], TICK)
    runner.read()
