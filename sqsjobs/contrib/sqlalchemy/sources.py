"""The app's ways to open a session, sync or async, behind one blocking interface."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session
from sqlalchemy.util import concurrency

from sqsjobs._util.event_loop import LoopCall

T = TypeVar("T")


class Source(NamedTuple):
    factory: Any  # a sessionmaker or an async_sessionmaker
    models: type | tuple[type, ...]

    @property
    def is_async(self) -> bool:
        return not issubclass(self.factory.class_, Session)

    @property
    def engines(self) -> set[sa.Engine]:
        binds = self.factory.kw.get("bind"), *(self.factory.kw.get("binds") or {}).values()
        return {getattr(bind, "sync_engine", bind).engine for bind in binds if bind}

    @contextmanager
    def session(self) -> Iterator[Any]:
        session = self.factory()
        try:
            yield session
        finally:
            run_in(session, Session.close)


watched: dict[Any, Source] = {}  # by what was given to `watch`


def run_in(session: Any, work: Callable[[Session], T]) -> T:
    """An async session works on the loop of `async def` jobs, which its pool is tied to."""
    if isinstance(session, Session):
        return work(session)
    results: list[T] = []
    LoopCall(session.run_sync(lambda inner: results.append(work(inner)))).wait()
    return results[0]


def in_async_call() -> bool:
    """Say whether this code runs inside an async session's call, where it may use that session."""
    return "greenlet" in sys.modules and concurrency.in_greenlet()


def off_loop(work: Callable[[], T]) -> T:
    """Within an async session's call, leave its event loop free while the work blocks."""
    if not in_async_call():
        return work()
    return sa.util.await_only(asyncio.to_thread(work))
