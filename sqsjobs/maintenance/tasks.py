"""The list of periodic tasks. A worker repeats each in a thread, and a tick runs each once."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from sqsjobs._util.logs import log


@dataclass(frozen=True)
class Task:
    """Something to do again and again. Several processes may be doing it at the same time.

    Attributes:
        name: What the logs call it.
        every_seconds: How long a worker waits between two runs.
        run: Does the work once. It is given `should_stop`, and returns soon after that is true.
    """

    name: str
    every_seconds: float
    run: Callable[[Callable[[], bool]], None]


_tasks: dict[str, Task] = {}


def register(task: Task) -> None:
    """Add a task while the app is being imported. It replaces any task of the same name.

    Example:
        register(Task("outbox", every_seconds=10, run=send_left_behind))
    """
    _tasks[task.name] = task


def registered() -> list[Task]:
    """Return the tasks, in the order in which they were added."""
    return list(_tasks.values())


def run_once(task: Task, should_stop: Callable[[], bool]) -> None:
    """Run a task. Its error is only logged, so that it stops neither jobs nor other tasks."""
    try:
        task.run(should_stop)
    except Exception:
        log.exception("The periodic task %r failed.", task.name)


def run_each_once(seconds: float) -> None:
    """Run every task once, side by side, and ask them to stop after that many seconds.

    A task that hangs, as on a database that never answers, is waited for only twice as long.
    """
    stop_at = time.monotonic() + seconds

    def should_stop() -> bool:
        return time.monotonic() > stop_at

    threads = [
        threading.Thread(target=run_once, args=(task, should_stop), daemon=True)
        for task in registered()
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(stop_at + seconds - time.monotonic(), 0))
