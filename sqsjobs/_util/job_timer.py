"""Keeping the time that a job spends waiting on sqsjobs out of the job's `timeout`.

The store is far below the runtime that measures a job's time, so they meet here: the runtime sets
`pause_function` in the job's context, and each store call runs inside `paused()`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

pause_function: ContextVar[Callable[[], AbstractContextManager[object]]] = ContextVar(
    "sqsjobs.pause_job_timer", default=nullcontext
)


def paused() -> AbstractContextManager[object]:
    """Stop the running job's timer for the length of a `with` block. Outside a job, do nothing."""
    return pause_function.get()()
