"""How a run is ended early. They are not `Exception`s, so a job's own handlers let them by."""


class ControlFlow(BaseException):
    pass


class Delete(ControlFlow):
    """The job is over, and counts as done."""


class Wait(ControlFlow):
    """The job may not run yet: it is not due, or a limit or lock holds it. Nothing is counted."""

    def __init__(self, delay: float) -> None:
        self.delay = delay


class Release(Wait):
    """The job asks to run again later. It spends no try, but counts towards `max_releases`."""


class TryAgain(ControlFlow):
    """The job spends a try, and chooses its own backoff."""

    def __init__(self, delay: float | None, error: BaseException) -> None:
        self.delay, self.error = delay, error


class Fail(ControlFlow):
    """The job has failed for good, whatever tries remain."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Unrecognized(ControlFlow):
    """This code cannot run the message, though a newer deploy might."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Abandoned(BaseException):
    """The runtime has stopped this run and will settle it elsewhere. The core lets it through."""
