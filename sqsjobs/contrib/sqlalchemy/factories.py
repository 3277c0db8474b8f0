"""The app's ways to open a session, sync or async, behind one blocking interface."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from sqsjobs._util.event_loop import LoopCall
from sqsjobs.contrib.sqlalchemy import internals

T = TypeVar("T")

TARGET_KEY = "sqsjobs"
"""Under this key, a session's `info` holds the target of the `watch` call that covers it."""


class SessionFactory(NamedTuple):
    """What one call of `watch` has registered.

    Attributes:
        maker: A `sessionmaker` or an `async_sessionmaker`.
        models: The base classes of the models that its sessions can load.
    """

    maker: Any
    models: type | tuple[type, ...]

    @property
    def is_async(self) -> bool:
        """Whether it makes async sessions."""
        return not issubclass(internals.session_class(self.maker) or object, Session)

    @property
    def engines(self) -> set[sa.Engine]:
        """The engines that its sessions are bound to. For an async engine, its `sync_engine`."""
        arguments = internals.session_arguments(self.maker)
        binds = [arguments.get("bind"), *(arguments.get("binds") or {}).values()]
        return {getattr(bind, "sync_engine", bind).engine for bind in binds if bind}

    @contextmanager
    def session(self) -> Iterator[Any]:
        """Open a session, sync or async, and close it at the end. Use it through `run_in`."""
        session = self.maker()
        try:
            yield session
        finally:
            run_in(session, Session.close)


watched: dict[Any, SessionFactory] = {}
"""Each target of `watch`, and its factory."""


def is_watched(session: Session) -> bool:
    """Say whether the session's sessionmaker or its engine was passed to `watch`."""
    if session.info.get(TARGET_KEY) in watched:
        return True
    if session.bind is None:
        return False
    engine = session.bind.engine
    return any(getattr(target, "sync_engine", target) is engine for target in watched)


def run_in(session: Any, work: Callable[[Session], T]) -> T:
    """Call `work` with a plain session, or with the plain session inside an async one."""
    if isinstance(session, Session):
        return work(session)
    # An async pool is tied to one event loop, so this uses the loop that runs `async def` jobs.
    results: list[T] = []
    LoopCall(session.run_sync(lambda inner: results.append(work(inner)))).wait()
    return results[0]


def run_blocking(work: Callable[[], T]) -> T:
    """Do slow work. Inside an async session's call it goes to a thread, to leave the loop free."""
    if not internals.in_async_call():
        return work()
    return internals.wait_in_async_call(asyncio.to_thread(work))
