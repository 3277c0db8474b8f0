"""Holding a dispatch until a watched session commits.

Unless `dispatch()` is given a session, it takes the one that its thread or task used last, among
those that have something to commit.

Rows for the outbox are written just before the commit, because a dispatch may be on a thread that
must not use the session. They are sent once the transaction has ended and freed its connection.
`listeners.py` does both at those moments.
"""

import asyncio
import threading
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from sqsjobs.contrib.deferred import DeferredJob
from sqsjobs.contrib.outbox import relay
from sqsjobs.contrib.sqlalchemy import factories, internals, outbox, sessions
from sqsjobs.contrib.sqlalchemy.outbox import Bind
from sqsjobs.contrib.sqlalchemy.sessions import TransactionState
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.dispatch.transactions import TransactionSupport, is_awaited
from sqsjobs.errors import ConfigurationError


class SqlAlchemyTransactions(TransactionSupport):
    """Makes a dispatch wait for the commit of a watched session."""

    def defer(self, prepared: PreparedJob) -> bool:
        job = DeferredJob(prepared)
        if prepared.session is not None:
            return _defer_to_named_session(job)
        for session in sessions.used_here():
            if sessions.has_something_to_commit(session) and _defer_to(session, job):
                return True
        return False

    async def transaction_thread(self) -> None:
        # Any thread can hand a job to a session. But only the caller's task may query an async
        # session, so this is the last chance to look for the outbox's table.
        if relay.is_in_use():
            for session in sessions.used_here():
                await _look_for_table(session)


def write_rows(session: Session, state: TransactionState) -> None:
    """Insert the outbox rows of those of the transaction's jobs that still need one."""
    unwritten = state.jobs[state.written_count :]
    jobs = [job for job in unwritten if job.needs_row]
    if jobs:
        bind = _outbox_bind(session, state) or _any_bind(session)
        outbox.write(session, bind, jobs)
    state.written_count += len(unwritten)


async def _look_for_table(session: Session) -> None:
    state = sessions.state_of(session)
    # Another task's session might be in the middle of a query.
    if state is None or state.task_id != id(asyncio.current_task()):
        return
    bind = _outbox_bind(session, state)
    if bind is None or outbox.is_known_to_have_table(bind):
        return
    # This needs greenlet, which an app without async sessions may not have installed.
    from sqlalchemy.ext.asyncio import async_session

    outer = async_session(session)
    if outer is not None and session.is_active and sessions.has_something_to_commit(session):
        state.lacks_outbox_table = not await outer.run_sync(outbox.has_table, bind)


def _defer_to_named_session(job: DeferredJob) -> bool:
    session = _plain_session(job.prepared.session)
    if session is None or not factories.is_watched(session):
        return False  # The core refuses a session that no integration has recognised.
    if not session.in_transaction():
        session.begin()
    if sessions.state_of(session) is None:
        return False  # Its transaction began before it was watched.
    job.prepared.session = None
    return _defer_to(session, job)


def _plain_session(given: Any) -> Session | None:
    """Return the plain session behind what was passed as `session=`."""
    is_scoped = hasattr(given, "session_factory")
    if is_scoped:
        if is_awaited():
            raise ConfigurationError(
                "adispatch() cannot tell which session a scoped session stands for. "
                "Call it, as in adispatch(session=Session())."
            )
        given = given()
    session = getattr(given, "sync_session", given)
    return session if isinstance(session, Session) else None


def _defer_to(session: Session, job: DeferredJob) -> bool:
    """Add the job to the session's transaction. Return False if that has already committed."""
    state = sessions.state_of(session)
    if state is None or state.committed:
        return False
    job.prepare_row()
    if state.is_joined and job.is_for_worker and not job.needs_row:
        raise ConfigurationError(
            "This session has joined a connection's transaction, whose commit it cannot see. "
            "Let the session begin the transaction, use the outbox, or pass after_commit=False."
        )
    bind = _outbox_bind(session, state) if job.needs_row else None
    may_query = bind is not None and _may_query(session, state, bind)
    if bind is not None and may_query:
        state.lacks_outbox_table = not outbox.has_table(session, bind)
    if job.needs_row and state.lacks_outbox_table:
        raise outbox.missing_table()
    with state.lock:
        if state.committed:
            return False
        state.expects_commit = True
        state.jobs.append(job)
    if may_query and (state.is_joined or state.commit_begun):
        write_rows(session, state)  # There may be no later `before_commit` event to do it.
    return True


def _may_query(session: Session, state: TransactionState, bind: Bind) -> bool:
    """Say whether the code that is dispatching can safely use the session."""
    if state.thread_id != threading.get_ident() or not session.is_active:
        return False
    return internals.in_async_call() or not bind.dialect.is_async


def _outbox_bind(session: Session, state: TransactionState) -> Bind | None:
    """Choose the database for the rows: one that the session has written to, if that is known."""
    if not state.engines_written:
        return session.bind
    if session.bind is not None and session.bind.engine in state.engines_written:
        return session.bind
    return state.engines_written[0]


def _any_bind(session: Session) -> Bind:
    """Choose a database for a session that has several, and has written to none."""
    factory = factories.watched.get(session.info.get(factories.TARGET_KEY))
    engines: set[sa.Engine] = factory.engines if factory else set()
    return min(engines, key=str) if engines else session.get_bind()
