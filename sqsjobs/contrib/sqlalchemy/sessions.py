"""Which watched sessions the current thread or task has used, and what their transactions hold."""

import asyncio
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from weakref import ref

import sqlalchemy as sa
from sqlalchemy.orm import Session

from sqsjobs.contrib.deferred import DeferredJob
from sqsjobs.contrib.sqlalchemy import internals

STATE_KEY = "sqsjobs.transaction"
"""Under this key, a watched session's `info` holds its `TransactionState` while it has one."""

# The sessions that this context has used, the latest first.
_used: ContextVar[tuple[ref[Session], ...]] = ContextVar("sqsjobs.sessions", default=())
# After `share_sessions`, those used by any copy of this context, the latest last.
_shared: ContextVar[list[ref[Session]] | None] = ContextVar("sqsjobs.shared", default=None)


@dataclass(frozen=True)
class Savepoint:
    """A transaction's counts as they were when a savepoint began, to go back to on a rollback."""

    job_count: int
    written_count: int


@dataclass(kw_only=True, eq=False)
class TransactionState:
    """What is known about a session's outermost transaction. It does not refer to the session."""

    # True once it was begun explicitly, has written or locked something, or has a job waiting.
    expects_commit: bool
    # True if it is part of a connection's transaction, which ends later.
    is_joined: bool
    # The thread that used the session last and, for an async session, the task.
    thread_id: int = field(default_factory=threading.get_ident)
    task_id: int | None = None
    lacks_outbox_table: bool = False
    engines_written: list[sa.Engine] = field(default_factory=list)
    jobs: list[DeferredJob] = field(default_factory=list)
    # This many jobs, from the first on, have their outbox row or do not need one.
    written_count: int = 0
    savepoints: list[Savepoint] = field(default_factory=list)
    savepoint_released: bool = False
    commit_begun: bool = False
    committed: bool = False
    rolled_back: bool = False
    # A dispatch on another thread must either be added before the commit, or see that it is over.
    lock: threading.Lock = field(default_factory=threading.Lock)


async def share_sessions() -> None:
    """A FastAPI dependency that lets a view see the sessions which its other dependencies use.

    FastAPI runs each `def` dependency in a copy of the request's context. Without this, a view
    that only changes an object which such a dependency has loaded would not wait for the commit.

    Example:
        app = FastAPI(dependencies=[Depends(share_sessions)])
    """
    _shared.set([])


def state_of(session: Session) -> TransactionState | None:
    """Return the state of the session's transaction, or None if it has none or is not watched."""
    return session.info.get(STATE_KEY)


def has_something_to_commit(session: Session) -> bool:
    """Say whether a job may wait for it. One that has only read is often closed with no commit."""
    state = state_of(session)
    if state is None or state.committed:
        return False
    if state.expects_commit or session.new or session.deleted:
        return True
    return any(session.is_modified(row) for row in session.dirty)


def used_here() -> Iterator[Session]:
    """Yield the watched sessions that this thread or task has used, the latest first."""
    for reference in (*_used.get(), *reversed(_shared.get() or ())):
        session = reference()
        if session is not None:
            yield session


def forget_used() -> None:
    """Make this context start afresh, as if it had used no session."""
    _used.set(())
    _shared.set(None)


def record_use(session: Session) -> None:
    """Note that this thread or task is using the session."""
    state = state_of(session)
    if state is None:
        return
    state.thread_id = threading.get_ident()
    state.task_id = _async_task_id(session)

    latest = ref(session)
    earlier = _used.get()
    if earlier[:1] == (latest,):
        return
    still_open = [other for other in earlier if other != latest and _in_transaction(other())]
    # The tuple is replaced, so that tasks which inherited it do not see each other's sessions.
    _used.set((latest, *still_open))
    shared = _shared.get()
    if shared is not None and latest not in shared:
        shared.append(latest)


def _in_transaction(session: Session | None) -> bool:
    return session is not None and state_of(session) is not None


def _async_task_id(session: Session) -> int | None:
    """Identify the running task, if this session is the inside of an async one."""
    is_async = internals.in_async_call() if session.bind is None else session.bind.dialect.is_async
    if not is_async:
        return None
    try:
        return id(asyncio.current_task())
    except RuntimeError:  # No loop is running on this thread.
        return None
