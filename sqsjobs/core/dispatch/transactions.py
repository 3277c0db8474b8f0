"""Holding a dispatch until the caller's database transaction commits.

The core knows no database. An integration registers a `TransactionSupport` when the user sets it
up, and each dispatch then asks it whether there is a transaction to wait for.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.errors import ConfigurationError

Result = TypeVar("Result")

RunInThread = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Runs a blocking function on some other thread, and gives its result."""


class TransactionSupport(ABC):
    """One database library's transactions."""

    @abstractmethod
    def defer(self, prepared: PreparedJob) -> bool:
        """Take the job over and return True, if the caller is in a transaction.

        The integration must then send the job after the commit, and drop it after a rollback. This
        is only called for jobs whose `after_commit` is true.
        """

    async def transaction_thread(self) -> RunInThread | None:
        """Say how a coroutine reaches the thread on which its caller has a transaction open."""
        return None


_registered: dict[str, TransactionSupport] = {}


def register(name: str, support: TransactionSupport) -> None:
    """Have every dispatch consult this support. Registering a name again does nothing."""
    _registered.setdefault(name, support)


def defer(prepared: PreparedJob) -> bool:
    """Return True if the job now waits for a commit, and False if it is to be sent at once."""
    if not prepared.after_commit:
        return False
    if any(support.defer(prepared) for support in tuple(_registered.values())):
        return True
    if prepared.session is not None:
        raise ConfigurationError(
            "dispatch(session=...) takes a watched SQLAlchemy session, and this "
            f"{type(prepared.session).__name__} is not one. "
            "Call sqsjobs.contrib.sqlalchemy.watch() on its sessionmaker or engine."
        )
    return False


async def dispatch_in_thread(dispatch: Callable[[], Result]) -> Result:
    """Make a blocking dispatch for a coroutine, on a thread that sees the caller's transaction."""
    import asyncio  # This is slow to import, and a program without coroutines never needs it.

    run_in_thread: RunInThread = asyncio.to_thread
    for support in tuple(_registered.values()):
        run_in_thread = await support.transaction_thread() or run_in_thread
    result: Result = await run_in_thread(dispatch)
    return result
