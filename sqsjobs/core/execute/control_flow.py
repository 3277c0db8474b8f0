"""The exceptions that end a run early, or keep it from starting.

They derive from BaseException, so that an `except Exception` in a job does not catch them.
"""

from sqsjobs.events import SkipReason


class ControlFlow(BaseException):
    """The base of the exceptions that choose a run's outcome."""


class Delete(ControlFlow):
    """The job is over, and counts as done."""


class SkipRun(ControlFlow):
    """The job is over without having run."""

    def __init__(self, reason: SkipReason) -> None:
        self.reason = reason


class Cancel(ControlFlow):
    """Someone has cancelled the job. It spends no try, and `failed()` is not called."""


class Wait(ControlFlow):
    """The job may not run yet: it is not due, or a limit or lock holds it. Nothing is counted."""

    def __init__(self, delay: float) -> None:
        self.delay = delay


class Release(ControlFlow):
    """The job asks to run again later. It spends no try, but counts towards `max_releases`."""

    def __init__(self, delay: float) -> None:
        self.delay = delay


class TryAgain(ControlFlow):
    """The job spends a try. A delay of None means its usual backoff."""

    def __init__(self, delay: float | None, error: BaseException) -> None:
        self.delay = delay
        self.error = error


class Fail(ControlFlow):
    """The job has failed for good, whatever tries remain."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Unrecognized(ControlFlow):
    """This code cannot run the message, though a newer deploy might."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Abandoned(BaseException):
    """The runtime has stopped this run, and will settle it in another process.

    This chooses no outcome. The core lets it through to the runtime.
    """

    def __init__(self, traceback: str = "") -> None:
        self.traceback = traceback  # Where the job was when it was stopped, if that is known.
