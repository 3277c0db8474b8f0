"""Following each watched session's transaction through SQLAlchemy's events.

The events fire for every session, but only a watched one is given a `TransactionState`.
`after_commit` and `after_rollback` also fire for savepoints, and `close()` fires neither. So those
two only take notes, and `after_transaction_end`, which always fires, acts on the notes.
"""

import threading
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.orm import ORMExecuteState, Session, SessionTransaction, SessionTransactionOrigin

from sqsjobs._util.logs import log
from sqsjobs.contrib.deferred import send_after_commit
from sqsjobs.contrib.sqlalchemy import factories, internals, sessions, transactions, writes
from sqsjobs.contrib.sqlalchemy.sessions import Savepoint, TransactionState


@dataclass(frozen=True)
class _ConnectionState:
    """The transaction that a connection is part of, and its activity when it became so."""

    transaction: TransactionState
    sqlite_activity: writes.SqliteActivity | None


_connection_states: WeakKeyDictionary[sa.Connection, _ConnectionState] = WeakKeyDictionary()


def install() -> None:
    """Start listening to every session. Call this only once."""
    sa.event.listen(Session, "after_transaction_create", _after_transaction_create)
    sa.event.listen(Session, "after_begin", _after_begin)
    sa.event.listen(Session, "do_orm_execute", _do_orm_execute)
    sa.event.listen(Session, "after_attach", _after_attach)
    sa.event.listen(Session, "before_commit", _before_commit)
    sa.event.listen(Session, "after_commit", _after_commit)
    sa.event.listen(Session, "after_rollback", _after_rollback)
    sa.event.listen(Session, "after_transaction_end", _after_transaction_end)


def _after_transaction_create(session: Session, transaction: SessionTransaction) -> None:
    state = sessions.state_of(session)
    if transaction.parent is None and factories.is_watched(session):
        bind = session.bind
        has_outer_transaction = isinstance(bind, sa.Connection) and bind.in_transaction()
        session.info[sessions.STATE_KEY] = TransactionState(
            expects_commit=transaction.origin is SessionTransactionOrigin.BEGIN,
            is_joined=has_outer_transaction and not internals.commits_outer_transaction(session),
        )
    elif transaction.nested and state is not None:
        state.expects_commit = True
        state.savepoints.append(Savepoint(len(state.jobs), state.written_count))
    sessions.record_use(session)


def _after_begin(session: Session, transaction: object, connection: sa.Connection) -> None:
    state = sessions.state_of(session)
    if state is None or writes.is_autocommit(connection):
        return
    if connection not in _connection_states:
        sa.event.listen(connection, "after_cursor_execute", _after_cursor_execute)
    _connection_states[connection] = _ConnectionState(state, writes.sqlite_activity(connection))


def _after_cursor_execute(
    connection: sa.Connection,
    cursor: object,
    statement: str,
    parameters: object,
    context: object,
    executemany: bool,
) -> None:
    connection_state = _connection_states[connection]
    state = connection_state.transaction
    if connection.engine in state.engines_written:
        return
    activity = writes.sqlite_activity(connection)
    sqlite_has_written = activity and activity.has_written_since(connection_state.sqlite_activity)
    if sqlite_has_written or writes.has_written(cursor, context):
        state.expects_commit = True
        state.engines_written.append(connection.engine)


def _do_orm_execute(execution: ORMExecuteState) -> None:
    sessions.record_use(execution.session)


def _after_attach(session: Session, row: object) -> None:
    sessions.record_use(session)


def _before_commit(session: Session) -> None:
    state = sessions.state_of(session)
    if state is None:
        return
    state.thread_id = threading.get_ident()
    if state.jobs:
        session.flush()  # This shows which databases the session writes to.
        transactions.write_rows(session, state)
    state.commit_begun = True


def _after_commit(session: Session) -> None:
    state = sessions.state_of(session)
    if state is None:
        return
    if state.savepoints:
        state.savepoint_released = True
        return
    with state.lock:
        state.committed = True


def _after_rollback(session: Session) -> None:
    state = sessions.state_of(session)
    if state is not None and not state.savepoints:
        state.rolled_back = True


def _after_transaction_end(session: Session, transaction: SessionTransaction) -> None:
    state = sessions.state_of(session)
    if state is None:
        return
    if transaction.nested:
        _end_savepoint(state)
    elif transaction.parent is None:
        del session.info[sessions.STATE_KEY]
        _send_or_drop_jobs(state)


def _end_savepoint(state: TransactionState) -> None:
    savepoint = state.savepoints.pop()
    if not state.savepoint_released:
        del state.jobs[savepoint.job_count :]
        # An earlier job's row may have been written inside the savepoint, and gone with it.
        state.written_count = savepoint.written_count
        for job in state.jobs[savepoint.written_count :]:
            job.table = None
    state.savepoint_released = False


def _send_or_drop_jobs(state: TransactionState) -> None:
    """This is not done in `after_commit`, where an error would leave the session unusable."""
    jobs = state.jobs
    if state.is_joined and not state.rolled_back:
        # These rows are committed later or never, by the connection. Workers will find them.
        for job in jobs:
            if job.table is not None:
                factories.run_blocking(job.leave_in_outbox)
        jobs = [job for job in jobs if job.table is None]
    if jobs and state.committed:
        send_after_commit(jobs, factories.run_blocking)
    elif jobs and not state.rolled_back:
        log.warning("A session was closed with no commit: %d job(s) not sent.", len(jobs))
