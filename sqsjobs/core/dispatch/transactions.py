"""Holding a dispatch until the caller's database transaction commits.

The core knows no database. An integration registers a `TransactionSupport` when the user sets it
up, and each dispatch then asks it whether there is a transaction to wait for.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from sqsjobs.errors import ConfigurationError

if TYPE_CHECKING:  # `import sqsjobs` loads this module, and must not load pydantic.
    from sqsjobs.core.dispatch.prepared import PreparedJob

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
_is_awaited: ContextVar[bool] = ContextVar("sqsjobs.dispatch_is_awaited", default=False)

framework_set_ups: list[Callable[[], None]] = []
"""Functions that register a web framework's support, if the environment says that it is used."""


def register(name: str, support: TransactionSupport) -> None:
    """Have every dispatch consult this support. Registering a name again does nothing."""
    _registered.setdefault(name, support)


def defer(prepared: PreparedJob) -> bool:
    """Return True if the job now waits for a commit, and False if it is to be sent at once."""
    if not prepared.after_commit:
        return False
    if any(support.defer(prepared) for support in _supports()):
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
    for support in _supports():
        run_in_thread = await support.transaction_thread() or run_in_thread
    token = _is_awaited.set(True)
    try:
        result: Result = await run_in_thread(dispatch)
    finally:
        _is_awaited.reset(token)
    return result


def is_awaited() -> bool:
    """Say whether this dispatch is made for a coroutine, and so is not on its caller's thread."""
    return _is_awaited.get()


def _supports() -> list[TransactionSupport]:
    for set_up in framework_set_ups:
        set_up()
    return list(_registered.values())
