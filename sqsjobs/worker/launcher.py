"""Starting a worker's job processes.

The first ones are started before the supervisor imports the app, so that all import it at the same
time. Every one gets the environment and the import path as they were before that import.
"""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from sqsjobs import settings
from sqsjobs.runner import frames
from sqsjobs.runner.job_process import JobProcess, Owner
from sqsjobs.runner.launch import ChildProcess
from sqsjobs.worker.config import Config


class Launcher:
    """Gives out child processes that are importing the app, or have done so."""

    def __init__(self, count: int, default_options: Mapping[str, Any], terminal: bool) -> None:
        self._load_app = frames.LoadApp(
            command_line=settings.command_line(),
            default_options=dict(default_options),
            log_format="terminal" if terminal else "json",
            modules=[],
            configured={},
        )
        self._environment = dict(os.environ)
        self._path = list(sys.path)
        self._started_early = [self._spawn() for _ in range(count)]

    def launch(self) -> ChildProcess:
        """Return a child that has not been used yet."""
        return self._started_early.pop() if self._started_early else self._spawn()

    def kill_unused(self) -> None:
        """Kill the children that were started early, if the worker never came to use them."""
        while self._started_early:
            child = self._started_early.pop()
            child.kill()
            child.socket.close()

    def _spawn(self) -> ChildProcess:
        return ChildProcess.spawn(self._load_app, self._environment, self._path)


class LoopProcessFactory:
    """The pool's `ProcessFactory`: it has the event loop watch each process's socket."""

    def __init__(
        self, launcher: Launcher, config: Config, owner: Owner, wake: Callable[[], None]
    ) -> None:
        self._launcher = launcher
        self._config = config
        self._owner = owner
        self._wake = wake
        self._loop = asyncio.get_running_loop()

    def start(self) -> JobProcess:
        process = JobProcess(
            self._launcher.launch(),
            self._owner,
            time.monotonic,
            grace=self._config.grace,
            max_memory=self._config.max_memory,
        )
        self._loop.add_reader(process.child.socket, self._read, process)
        return process

    def flush(self, process: JobProcess) -> None:
        if not process.child.flush():
            self._loop.add_writer(process.child.socket, self._write_the_rest, process)

    def discard(self, process: JobProcess) -> None:
        self._loop.remove_reader(process.child.socket)
        self._loop.remove_writer(process.child.socket)
        process.child.socket.close()

    def _read(self, process: JobProcess) -> None:
        process.read()
        if process.child.has_hung_up:  # The next tick deals with its death.
            self._loop.remove_reader(process.child.socket)
        self._wake()

    def _write_the_rest(self, process: JobProcess) -> None:
        if process.child.flush():
            self._loop.remove_writer(process.child.socket)
