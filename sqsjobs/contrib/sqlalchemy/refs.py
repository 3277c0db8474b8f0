"""Loading the rows of `Ref` fields through SQLAlchemy's ORM."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from sqlalchemy.orm import Session

from sqsjobs.contrib.model_loading import KEY_PART_TYPES, ModelLoader
from sqsjobs.contrib.sqlalchemy import sessions
from sqsjobs.contrib.sqlalchemy.factories import run_in
from sqsjobs.contrib.sqlalchemy.job_sessions import RefSessions, current_ref_sessions

Identity = tuple[Any, ...]
"""SQLAlchemy's form of a primary key, with a value for each column."""


class SqlAlchemyLoader(ModelLoader):
    """Loads rows into the running job's session or, outside a job, into a short-lived one."""

    def key_of(self, row: Any) -> Any:
        state = sa.inspect(row)
        if state.identity is None or state.was_deleted:
            raise ValueError(
                f"The {self.model.__name__} is not in the database. Add it and flush first."
            )
        return to_jsonable_python(state.identity if len(state.identity) > 1 else state.identity[0])

    def check_key(self, key: Any) -> None:
        self._identity(key)

    def load(self, keys: Sequence[Any]) -> list[Any]:
        identities = [self._identity(key) for key in keys]
        job_sessions = current_ref_sessions.get()
        # A job on the `sync` connection must see its caller's uncommitted rows. And outside a job,
        # a test compares what it has dispatched with its own objects.
        for session in sessions.used_here():
            if job_sessions is None or sessions.has_something_to_commit(session):
                rows = self._already_loaded(session, identities)
                if None not in rows:
                    return rows
        with RefSessions(prefers_async=False) as short_lived:
            session = (job_sessions or short_lived).session_for(self.model)
            return run_in(session, lambda inner: self._select(inner, identities))

    def _already_loaded(self, session: Session, identities: list[Identity]) -> list[Any]:
        """Return the session's object for each identity, or None where it has none."""
        keys = [session.identity_key(self.model, identity) for identity in identities]
        return [session.identity_map.get(key) for key in keys]

    def _select(self, session: Session, identities: list[Identity]) -> list[Any]:
        columns = sa.inspect(self.model).primary_key
        if len(columns) > 1:
            condition = sa.tuple_(*columns).in_(identities)
        else:
            condition = columns[0].in_([identity[0] for identity in identities])
        query = sa.select(self.model).where(condition)
        was_idle = not session.in_transaction()
        try:
            rows = list(session.scalars(query).unique())
        except sa.exc.DBAPIError as error:
            if not (error.connection_invalidated and was_idle):
                raise
            # The connection was dropped while the worker was idle, which must not cost a try.
            session.rollback()
            rows = list(session.scalars(query).unique())
        if was_idle:
            _return_connection_to_pool(session)
        return rows

    def _identity(self, key: Any) -> Identity:
        parsers = self._column_parsers
        parts = key if len(parsers) > 1 else [key]
        try:
            if not all(type(part) in KEY_PART_TYPES for part in parts):
                raise ValueError
            return tuple(parse(part) for parse, part in zip(parsers, parts, strict=True))
        except (TypeError, ValueError):
            raise ValueError(f"That is no key of a {self.model.__name__}") from None

    @cached_property
    def _column_parsers(self) -> list[Callable[[Any], Any]]:
        return [_parser_for(column.type) for column in sa.inspect(self.model).primary_key]


def _return_connection_to_pool(session: Session) -> None:
    """End the transaction that loading began, or a slow job would keep a connection throughout."""
    # Nothing has been written. A commit is used because a rollback would expire the loaded rows.
    expire_on_commit = session.expire_on_commit
    session.expire_on_commit = False
    try:
        session.commit()
    finally:
        session.expire_on_commit = expire_on_commit


def _parser_for(column_type: sa.types.TypeEngine[Any]) -> Callable[[Any], Any]:
    try:
        return TypeAdapter(column_type.python_type).validate_python
    except NotImplementedError:
        # The app's own column type names no Python type, so it is given the JSON value as it is.
        return lambda part: part
