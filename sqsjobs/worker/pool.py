"""The runners: kept alive, and given as much work as they will start within a moment."""

import asyncio
import time
from collections.abc import Callable
from math import ceil, inf

from sqsjobs import settings
from sqsjobs.errors import ConfigurationError
from sqsjobs.runner.parent import Runner
from sqsjobs.runner.task import Owner, Task
from sqsjobs.worker.buffer import Buffer
from sqsjobs.worker.config import Config

AHEAD_SECONDS, MAX_AHEAD = 0.02, 100  # the work queued inside a runner, so that it never waits
STALLED_AFTER = 0.1
PATIENCE = 45  # for storing an outcome during an outage


class Pool:
    def __init__(self, config: Config, owner: Owner, wake: Callable[[], None]) -> None:
        self._config, self._owner, self._wake = config, owner, wake
        self._loop = asyncio.get_running_loop()
        self._threads = config.concurrency if config.concurrency > 1 else 0
        self._spawn_at = 0.0
        self._stillborn = 0
        self.runners: list[Runner] = []
        self.has_started = False
        self.ready_at = time.monotonic()  # when a runner was last seen ready
        self.typical = inf  # seconds that a job takes lately

    @property
    def load(self) -> int:
        return sum(len(runner.tasks) for runner in self.runners)

    def open(self) -> list[Runner]:
        return [runner for runner in self.runners if runner.accepting]

    def free_slots(self) -> int:
        return sum(max(self._config.concurrency - len(r.tasks), 0) for r in self.open())

    def learn(self, seconds: float) -> None:
        self.typical = seconds if self.typical == inf else self.typical * 0.8 + seconds * 0.2

    def place(self, backlog: Buffer, budget: float, now: float) -> None:
        """Give out the urgent tasks and then up to `budget` others, filling free slots first."""
        runners = self.open()
        while backlog.urgent and runners:
            task, runner = backlog.urgent[0], min(runners, key=lambda each: len(each.tasks))
            whole = task.alone and not task.verdict
            if len(runner.tasks) >= (1 if whole else self._config.concurrency):
                return
            runner.give(backlog.urgent.popleft(), 0 if whole else self._threads)
            if whole:
                runners.remove(runner)
        slots = self._config.concurrency
        budget -= self._share(backlog, runners, slots, budget)
        ahead = int(min(AHEAD_SECONDS * slots / max(self.typical, 1e-6), MAX_AHEAD))
        # Topped up at half, so that one message to a runner carries many jobs.
        brisk = [r for r in runners if _is_brisk(r, now) and len(r.tasks) <= slots + ahead // 2]
        self._share(backlog, brisk, slots + ahead, budget)

    def flush(self) -> None:
        for runner in self.runners:
            if not runner.flush():
                self._loop.add_writer(runner.process.socket, self._write, runner)

    def tick(self, now: float, wanted: int) -> None:
        for runner in self.runners.copy():
            runner.tick()
            if runner.ready:
                self.has_started, self.ready_at = True, now
            if runner.dead:
                self._forget(runner, now, expected=not wanted)
            elif len(runner.tasks) > self._config.concurrency and not _is_brisk(runner, now):
                runner.tell("recall")  # they are stuck behind a slow job
        while len(self.runners) < wanted and now >= self._spawn_at:
            self._spawn()

    def stop(self, task: Task) -> None:
        for runner in self.runners:
            if task.ticket in runner.tasks:
                runner.stop(task)

    def kill(self) -> None:
        for runner in self.runners.copy():
            runner.kill()
            self._forget(runner, 0, expected=True)

    def _share(self, backlog: Buffer, runners: list[Runner], depth: int, budget: float) -> int:
        given, count = 0, int(min(backlog.ready, budget))
        while given < count and (runners := [r for r in runners if len(r.tasks) < depth]):
            share = ceil((count - given) / len(runners))
            for runner in sorted(runners, key=lambda each: len(each.tasks)):
                for _ in range(min(share, depth - len(runner.tasks), count - given)):
                    runner.give(backlog.take(), self._threads)
                    given += 1
        return given

    def _spawn(self) -> None:
        config = self._config
        runner = Runner(
            self._owner,
            setup={
                "command_line": settings.command_line(),
                "defaults": config.defaults,
                "terminal": config.terminal,
            },
            grace=config.grace,
            patience=PATIENCE,
            max_memory=config.max_memory,
        )
        self.runners.append(runner)
        self._loop.add_reader(runner.process.socket, self._read, runner)

    def _forget(self, runner: Runner, now: float, expected: bool) -> None:
        self.runners.remove(runner)
        self._loop.remove_reader(runner.process.socket)
        self._loop.remove_writer(runner.process.socket)
        runner.process.socket.close()
        if not runner.ready and not expected:
            self._spawn_at, self._stillborn = now + 0.5, self._stillborn + 1
            if self._stillborn >= 3 * self._config.processes and not self.has_started:
                raise ConfigurationError(
                    "The job processes die as they start. See the error above."
                )

    def _read(self, runner: Runner) -> None:
        runner.read()
        if runner.hung_up:
            self._loop.remove_reader(runner.process.socket)
        self._wake()

    def _write(self, runner: Runner) -> None:
        if runner.flush():
            self._loop.remove_writer(runner.process.socket)


def _is_brisk(runner: Runner, now: float) -> bool:
    return now - runner.finished_at < STALLED_AFTER
