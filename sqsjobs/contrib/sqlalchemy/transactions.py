"""Following each watched session's transaction, and holding dispatches until it commits.

`dispatch()` is not given a session. It takes the one that its thread or task used last, among
those that have something to commit.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, ref

import sqlalchemy as sa
from sqlalchemy.event import listens_for
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin, scoped_session

from sqsjobs import settings
from sqsjobs._util.logs import log
from sqsjobs.contrib.deferred import Deferred, release
from sqsjobs.contrib.outbox import columns
from sqsjobs.contrib.sqlalchemy import outbox
from sqsjobs.contrib.sqlalchemy.sources import off_loop, watched
from sqsjobs.errors import ConfigurationError

KEY = "sqsjobs"  # in `Session.info`: what was given to `watch`
_STATE = "sqsjobs.transaction"

_READS = re.compile(
    r"(\s|\(|/\*.*?\*/|--[^\n]*)*+(select|with|show|explain|pragma|set|begin|values)\b",
    re.IGNORECASE | re.DOTALL,
)
_WRITES = re.compile(  # inside a statement that begins like a read
    r"[()]\s*(insert|update|delete|merge)\s|\bfor\s+(no\s+key\s+)?update\b", re.IGNORECASE
)

_used: ContextVar[tuple[ref[Session], ...]] = ContextVar("sqsjobs.sessions", default=())
_shared: ContextVar[list[ref[Session]] | None] = ContextVar("sqsjobs.shared", default=None)


class _Transaction:
    """A session's outermost transaction. It holds no reference to the session."""

    def __init__(self, explicit: bool, joined: bool) -> None:
        self.has_work = explicit
        self.joined = joined  # to a connection's transaction, which commits later or never
        self.held: list[Deferred] = []
        self.rows: list[tuple[Deferred, dict[str, Any]]] = []
        self.written = 0  # of the rows
        # For each open savepoint: the three counts above, as they were when it began.
        self.marks: list[tuple[int, int, int]] = []
        self.released = self.committed = self.rolled_back = False
        self.lock = threading.Lock()  # a background task's dispatch may race with the commit


_by_connection: WeakKeyDictionary[sa.Connection, _Transaction] = WeakKeyDictionary()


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


def hold(deferred: Deferred) -> bool:
    """False if there is no transaction to wait for."""
    for session in sessions():
        if (state := session.info.get(_STATE)) and has_work(session):
            deferred.accept()
            with state.lock:
                if not state.committed:
                    _hold(deferred, state)
                    return True
    return False


def _hold(deferred: Deferred, state: _Transaction) -> None:
    state.has_work = True
    if deferred.is_for_outbox:
        state.rows.append((deferred, columns(deferred.prepared)))
    elif state.joined and deferred.is_real:
        raise ConfigurationError(
            "This session has joined a connection's transaction, whose commit it cannot see. "
            "Let the session begin the transaction, use the outbox, or pass after_commit=False."
        )
    else:
        state.held.append(deferred)


def _has_changes(session: Session) -> bool:
    return any(map(session.is_modified, session.dirty))


def _is_watched(session: Session) -> bool:
    engine = getattr(session.bind, "engine", None)
    return session.info.get(KEY) in watched or (
        engine is not None and any(getattr(each, "sync_engine", each) is engine for each in watched)
    )


def _note_use(session: Session) -> None:
    if _STATE in session.info and (before := _used.get())[:1] != (latest := ref(session),):
        # A new tuple, so that tasks which inherited the old one do not see each other's sessions.
        _used.set((latest, *(each for each in before if each != latest and _is_open(each()))))
        if (everywhere := _shared.get()) is not None and latest not in everywhere:
            everywhere.append(latest)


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
        state.marks.append((len(state.held), len(state.rows), state.written))
    _note_use(session)


@listens_for(Session, "after_begin")
def _connected(session: Session, _: object, connection: sa.Connection) -> None:
    state = session.info.get(_STATE)
    if state and not state.has_work and not connection._is_autocommit_isolation():
        if connection not in _by_connection:
            sa.event.listen(connection, "before_cursor_execute", _executing)
        _by_connection[connection] = state


def _executing(connection: sa.Connection, cursor: object, statement: str, *_: object) -> None:
    state = _by_connection[connection]
    state.has_work = (
        state.has_work or not _READS.match(statement) or bool(_WRITES.search(statement))
    )


@listens_for(Session, "do_orm_execute")
def _querying(execution: Any) -> None:
    _note_use(execution.session)


@listens_for(Session, "after_attach")
def _adding(session: Session, row: object) -> None:
    _note_use(session)


@listens_for(Session, "before_commit")
def _committing(session: Session) -> None:
    if (state := session.info.get(_STATE)) and settings.current().outbox:
        session.flush()  # its listeners may dispatch
        if rows := [row for _, row in state.rows[state.written :]]:
            outbox.write(session, rows)
            state.written += len(rows)


@listens_for(Session, "after_commit")
def _committed(session: Session) -> None:
    if not (state := session.info.get(_STATE)):
        return
    if state.marks:  # only a savepoint
        state.released = True
        return
    with state.lock:
        state.committed = True


@listens_for(Session, "after_rollback")
def _rolled_back(session: Session) -> None:
    if (state := session.info.get(_STATE)) and not state.marks:
        state.rolled_back = True


@listens_for(Session, "after_transaction_end")
def _ended(session: Session, transaction: SessionTransaction) -> None:
    if not (state := session.info.get(_STATE)):
        return
    if transaction.nested:
        held, rows, written = state.marks.pop()
        if not state.released:
            del state.held[held:], state.rows[rows:]
            state.written = written
        state.released = False
    elif transaction.parent is None:
        del session.info[_STATE]
        waiting = state.held + [deferred for deferred, _ in state.rows[state.written :]]
        if waiting and state.committed:  # an error from `after_commit` would wedge the session
            off_loop(lambda: release(waiting))
        elif waiting and not state.rolled_back:
            log.warning("A session was closed with no commit: %d job(s) not sent.", len(waiting))
