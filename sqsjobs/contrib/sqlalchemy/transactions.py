"""Following each watched session's transaction, and holding dispatches until it commits.

Unless `dispatch()` is given a session, it takes the one that its thread or task used last, among
those that have something to commit.

Rows for the outbox are written just before the commit, because a dispatch may be on a thread that
must not use the session. They are sent once the transaction has ended and freed its connection.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, ref

import sqlalchemy as sa
from sqlalchemy.event import listens_for
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin, scoped_session

from sqsjobs._util.logs import log
from sqsjobs.contrib.deferred import Deferred, release
from sqsjobs.contrib.outbox import relay
from sqsjobs.contrib.sqlalchemy import outbox, writes
from sqsjobs.contrib.sqlalchemy.sources import in_async_call, off_loop, watched
from sqsjobs.errors import ConfigurationError

KEY = "sqsjobs"  # in `Session.info`: what was given to `watch`
_STATE = "sqsjobs.transaction"

_used: ContextVar[tuple[ref[Session], ...]] = ContextVar("sqsjobs.sessions", default=())
_shared: ContextVar[list[ref[Session]] | None] = ContextVar("sqsjobs.shared", default=None)
_awaiting_thread: ContextVar[int] = ContextVar("sqsjobs.awaiting_thread")


@dataclass(frozen=True)
class _Savepoint:
    """A transaction's counts, as they were when a savepoint began."""

    held: int
    written: int


class _Transaction:
    """A session's outermost transaction. It holds no reference to the session."""

    def __init__(self, explicit: bool, joined: bool) -> None:
        self.has_work = explicit
        self.joined = joined  # It is part of a connection's transaction, which ends later.
        self.thread = threading.get_ident()  # This thread used the session last.
        self.task_id: int | None = None  # For an async session, this task used it last.
        self.lacks_table = False
        self.engines_written: list[sa.Engine] = []
        self.held: list[Deferred] = []
        self.written = 0  # This many of the held jobs have been offered to the outbox.
        self.savepoints: list[_Savepoint] = []
        self.savepoint_released = False
        self.commit_begun = False
        self.committed = False
        self.rolled_back = False
        self.lock = threading.Lock()  # A background task's dispatch may race with the commit.


@dataclass(frozen=True)
class _Connected:
    """A connection's part in a transaction, and its activity when that began."""

    transaction: _Transaction
    sqlite_activity: writes.SqliteActivity | None


_by_connection: WeakKeyDictionary[sa.Connection, _Connected] = WeakKeyDictionary()


async def share_sessions() -> None:
    """A FastAPI dependency. Without it, a view cannot see what a `def` dependency's thread did."""
    _shared.set([])


def sessions() -> Iterator[Session]:
    """The watched sessions that were used here, the latest first."""
    for each in (*_used.get(), *reversed(_shared.get() or ())):
        if (session := each()) is not None:
            yield session


@contextmanager
def apart(tidy: bool) -> Iterator[None]:
    """Around a job. It waits for no session from before, nor a chain's next step for one of its."""
    _used.set(())
    _shared.set(None)
    try:
        yield
    finally:
        for session in sessions() if tidy else ():
            if isinstance(session.info.get(KEY), scoped_session):
                session.close()  # or the thread's next job would inherit its transaction
        _used.set(())


def has_work(session: Session) -> bool:
    """A session that has only read is usually closed with no commit, so no job may wait for it."""
    state: _Transaction | None = session.info.get(_STATE)
    if not state or state.committed:
        return False
    return state.has_work or bool(session.new or session.deleted or _has_changes(session))


async def before_awaited_dispatch() -> None:
    """Do what `adispatch` can only do on the caller's loop, before it moves to another thread."""
    _awaiting_thread.set(threading.get_ident())
    if not relay.is_in_use():
        return
    for session in sessions():
        state: _Transaction | None = session.info.get(_STATE)
        # Another task's session might be in the middle of a query.
        if state is None or state.task_id != id(asyncio.current_task()):
            continue
        bind = _outbox_bind(session, state)
        if bind is None or outbox.is_known_to_have_table(bind):
            continue
        if session.is_active and has_work(session):
            state.lacks_table = not await sa.util.greenlet_spawn(outbox.has_table, session, bind)


def hold(deferred: Deferred) -> bool:
    """Keep a job until its session commits. Returns False if there is none to wait for."""
    if deferred.prepared.session is None:
        return any(has_work(session) and _hold(deferred, session) for session in sessions())
    session = _sync_session(deferred.prepared.session)
    if session is None or not _is_watched(session):
        return False  # The core refuses a session that no integration has recognised.
    if not session.in_transaction():
        session.begin()
    if _STATE not in session.info:
        return False  # Its transaction began before it was watched.
    deferred.prepared.session = None
    return _hold(deferred, session)


def _sync_session(given: Any) -> Session | None:
    """Return the plain session behind what was passed as `session=`."""
    if hasattr(given, "session_factory"):
        this_thread = threading.get_ident()
        if _awaiting_thread.get(this_thread) != this_thread:
            raise ConfigurationError(
                "adispatch() cannot tell which session a scoped session stands for. "
                "Call it, as in adispatch(session=Session())."
            )
        given = given()
    session = getattr(given, "sync_session", given)
    return session if isinstance(session, Session) else None


def _hold(deferred: Deferred, session: Session) -> bool:
    state: _Transaction | None = session.info.get(_STATE)
    if state is None or state.committed:
        return False
    deferred.accept()
    has_row = deferred.columns is not None
    if state.joined and deferred.is_real and not has_row:
        raise ConfigurationError(
            "This session has joined a connection's transaction, whose commit it cannot see. "
            "Let the session begin the transaction, use the outbox, or pass after_commit=False."
        )
    bind = _outbox_bind(session, state) if has_row else None
    may_query = bind is not None and _may_query(session, state, bind)
    if bind is not None and may_query:
        state.lacks_table = not outbox.has_table(session, bind)
    if has_row and state.lacks_table:
        raise outbox.missing_table()
    with state.lock:
        if state.committed:
            return False
        state.has_work = True
        state.held.append(deferred)
    if may_query and (state.joined or state.commit_begun):
        _write_rows(session, state)  # There may be no later `before_commit` to do it.
    return True


def _may_query(session: Session, state: _Transaction, bind: sa.Engine | sa.Connection) -> bool:
    """Say whether the code that is dispatching can safely use the session."""
    if state.thread != threading.get_ident() or not session.is_active:
        return False
    return in_async_call() or not bind.dialect.is_async


def _outbox_bind(session: Session, state: _Transaction) -> sa.Engine | sa.Connection | None:
    """Choose the database for the rows: one that the session has written to, if that is known."""
    own = session.bind
    if own is not None and (own.engine in state.engines_written or not state.engines_written):
        return own
    return state.engines_written[0] if state.engines_written else None


def _write_rows(session: Session, state: _Transaction) -> None:
    unwritten = state.held[state.written :]
    jobs = [deferred for deferred in unwritten if deferred.columns is not None]
    if jobs:
        bind = _outbox_bind(session, state) or _any_bind(session)
        outbox.write(session, bind, jobs)
    state.written += len(unwritten)


def _any_bind(session: Session) -> sa.Engine | sa.Connection:
    source = watched.get(session.info.get(KEY))
    if source is not None and source.engines:
        return min(source.engines, key=str)
    return session.get_bind()


def _has_changes(session: Session) -> bool:
    return any(map(session.is_modified, session.dirty))


def _is_watched(session: Session) -> bool:
    engine = getattr(session.bind, "engine", None)
    return session.info.get(KEY) in watched or (
        engine is not None and any(getattr(each, "sync_engine", each) is engine for each in watched)
    )


def _note_use(session: Session) -> None:
    state: _Transaction | None = session.info.get(_STATE)
    if state is not None:
        state.thread = threading.get_ident()
        state.task_id = _async_task_id(session)
    if _STATE in session.info and (before := _used.get())[:1] != (latest := ref(session),):
        # A new tuple, so that tasks which inherited the old one do not see each other's sessions.
        _used.set((latest, *(each for each in before if each != latest and _is_open(each()))))
        if (everywhere := _shared.get()) is not None and latest not in everywhere:
            everywhere.append(latest)


def _async_task_id(session: Session) -> int | None:
    """Identify the running task, if this session is the inside of an async one."""
    if session.bind is not None and not session.bind.dialect.is_async:
        return None
    if session.bind is None and not in_async_call():
        return None
    try:
        return id(asyncio.current_task())
    except RuntimeError:  # No loop is running on this thread.
        return None


def _is_open(session: Session | None) -> bool:
    return session is not None and _STATE in session.info


@listens_for(Session, "after_transaction_create")
def _began(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None and _is_watched(session):
        outside = isinstance(session.bind, sa.Connection) and session.bind.in_transaction()
        session.info[_STATE] = _Transaction(
            explicit=transaction.origin is SessionTransactionOrigin.BEGIN,
            joined=outside and session.join_transaction_mode != "control_fully",
        )
    elif transaction.nested and (state := session.info.get(_STATE)):
        state.has_work = True
        state.savepoints.append(_Savepoint(len(state.held), state.written))
    _note_use(session)


@listens_for(Session, "after_begin")
def _connected(session: Session, _: object, connection: sa.Connection) -> None:
    state = session.info.get(_STATE)
    if state is None or writes.is_autocommit(connection):
        return
    if connection not in _by_connection:
        sa.event.listen(connection, "after_cursor_execute", _executed)
    _by_connection[connection] = _Connected(state, writes.sqlite_activity(connection))


def _executed(
    connection: sa.Connection,
    cursor: object,
    statement: str,
    parameters: object,
    context: object,
    executemany: bool,
) -> None:
    connected = _by_connection[connection]
    state = connected.transaction
    if connection.engine in state.engines_written:
        return
    activity = writes.sqlite_activity(connection)
    sqlite_has_written = activity and activity.has_written_since(connected.sqlite_activity)
    if sqlite_has_written or writes.has_written(cursor, context):
        state.has_work = True
        state.engines_written.append(connection.engine)


@listens_for(Session, "do_orm_execute")
def _querying(execution: Any) -> None:
    _note_use(execution.session)


@listens_for(Session, "after_attach")
def _adding(session: Session, row: object) -> None:
    _note_use(session)


@listens_for(Session, "before_commit")
def _committing(session: Session) -> None:
    state = session.info.get(_STATE)
    if state is None:
        return
    state.thread = threading.get_ident()
    if state.held:
        session.flush()  # This shows which databases the session writes to.
        _write_rows(session, state)
    state.commit_begun = True


@listens_for(Session, "after_commit")
def _committed(session: Session) -> None:
    if not (state := session.info.get(_STATE)):
        return
    if state.savepoints:
        state.savepoint_released = True
        return
    with state.lock:
        state.committed = True


@listens_for(Session, "after_rollback")
def _rolled_back(session: Session) -> None:
    if (state := session.info.get(_STATE)) and not state.savepoints:
        state.rolled_back = True


@listens_for(Session, "after_transaction_end")
def _ended(session: Session, transaction: SessionTransaction) -> None:
    if not (state := session.info.get(_STATE)):
        return
    if transaction.nested:
        savepoint = state.savepoints.pop()
        if not state.savepoint_released:
            del state.held[savepoint.held :]
            state.written = savepoint.written
            for deferred in state.held[savepoint.written :]:
                deferred.table = None  # Its row was written inside the savepoint.
        state.savepoint_released = False
    elif transaction.parent is None:
        del session.info[_STATE]
        _finish(state)


def _finish(state: _Transaction) -> None:
    """Send the jobs. This is not done in `after_commit`, where an error would break the session."""
    waiting = state.held
    if state.joined and not state.rolled_back:
        # These rows are committed later or never, by the connection. Workers will find them.
        for deferred in waiting:
            if deferred.table is not None:
                off_loop(deferred.leave_in_outbox)
        waiting = [deferred for deferred in waiting if deferred.table is None]
    if waiting and state.committed:
        release(waiting, off_loop)
    elif waiting and not state.rolled_back:
        log.warning("A session was closed with no commit: %d job(s) not sent.", len(waiting))
