"""What every part of the worker needs of the supervisor."""

from collections.abc import Coroutine
from typing import Any, Protocol


class Coordinator(Protocol):
    """The supervisor, as its parts see it."""

    def now(self) -> float:
        """Return the time on the monotonic clock."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run this on the event loop. The worker waits for it before it exits."""

    def wake(self, after: float = 0) -> None:
        """Have the supervisor look for work to move along, at once or after so many seconds."""

    def abort(self, error: BaseException) -> None:
        """Stop the worker, which then exits with this error."""
