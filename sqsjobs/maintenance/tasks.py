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
        must_finish: Whether a tick, or a worker that is stopping, waits for a run to end. Other
            tasks get only a short time, because they may hang.
        error_stops_worker: Whether an error ends the worker. Otherwise it is only logged.
    """

    name: str
    every_seconds: float
    run: Callable[[Callable[[], bool]], None]
    must_finish: bool = False
    error_stops_worker: bool = False


_tasks: dict[str, Task] = {}


def register(task: Task) -> None:
    """Add a task before the worker or the tick starts. It replaces any task of the same name.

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


def run_each_once(seconds: float, must_finish_seconds: float = 0) -> None:
    """Run every task once, in parallel.

    Args:
        seconds: When to ask the tasks to stop. One that hangs, as on a database that never
            answers, is waited for only twice as long.
        must_finish_seconds: A later time at which to ask the tasks that must finish. They are
            waited for however long they take.
    """
    began = time.monotonic()

    def start(task: Task) -> threading.Thread:
        stop_at = began + (max(seconds, must_finish_seconds) if task.must_finish else seconds)
        thread = threading.Thread(
            target=run_once, args=(task, lambda: time.monotonic() > stop_at), daemon=True
        )
        thread.start()
        return thread

    threads = {start(task): task for task in registered()}
    for thread, task in threads.items():
        time_left = max(began + 2 * seconds - time.monotonic(), 0)
        thread.join(None if task.must_finish else time_left)
