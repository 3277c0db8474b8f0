"""`Ref` for SQLAlchemy's mapped classes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from sqlalchemy.orm import Session

from sqsjobs.contrib.refs import Rows
from sqsjobs.contrib.sqlalchemy import transactions
from sqsjobs.contrib.sqlalchemy.sources import Source, run_in, watched
from sqsjobs.errors import ConfigurationError


class JobSessions(ExitStack):
    """The sessions that a running job's rows belong to. They are closed when it ends."""

    def __init__(self, is_async: bool) -> None:
        super().__init__()
        self._is_async = is_async
        self._opened: dict[Source, Any] = {}

    def session_for(self, model: type) -> Any:
        if (source := self._source(model)) not in self._opened:
            self._opened[source] = self.enter_context(source.session())
        return self._opened[source]

    def _source(self, model: type) -> Source:
        able = [each for each in watched.values() if issubclass(model, each.models)]
        best = [each for each in able if each.is_async == self._is_async] or able
        if not best:
            raise ConfigurationError(
                f"Nothing says how to load a {model.__name__}. "
                "Call sqsjobs.contrib.sqlalchemy.watch(Session) in a module that the app imports."
            )
        if any(each.engines != best[0].engines for each in best):
            raise ConfigurationError(
                f"A {model.__name__} could be in more than one watched database. "
                "Give each watch() its models=Base, or unwatch() the others."
            )
        return best[0]


job_sessions: ContextVar[JobSessions | None] = ContextVar("sqsjobs.job_sessions", default=None)


class MappedRows(Rows):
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
        identities = list(map(self._identity, keys))
        running = job_sessions.get()
        # A sync run must see its caller's uncommitted rows, and a test compares its own objects.
        for session in transactions.sessions():
            if not running or transactions.has_work(session):
                names = (session.identity_key(self.model, each) for each in identities)
                if None not in (known := [session.identity_map.get(name) for name in names]):
                    return known
        with JobSessions(is_async=False) as brief:
            session = (running or brief).session_for(self.model)
            return run_in(session, lambda inner: self._select(inner, identities))

    def _select(self, session: Session, identities: list[tuple[Any, ...]]) -> list[Any]:
        columns = sa.inspect(self.model).primary_key
        if len(columns) > 1:
            wanted = sa.tuple_(*columns).in_(identities)
        else:
            wanted = columns[0].in_([identity[0] for identity in identities])
        query, was_idle = sa.select(self.model).where(wanted), not session.in_transaction()
        try:
            rows = list(session.scalars(query).unique())
        except sa.exc.DBAPIError as error:
            if not (error.connection_invalidated and was_idle):
                raise
            session.rollback()  # dropped while the worker idled, which must not cost a try
            rows = list(session.scalars(query).unique())
        if was_idle:
            _give_back_connection(session)
        return rows

    def _identity(self, key: Any) -> tuple[Any, ...]:
        readers = self._readers
        try:
            parts = key if len(readers) > 1 else [key]
            if not all(type(part) in (int, str, float) for part in parts):
                raise ValueError
            return tuple(read(part) for read, part in zip(readers, parts, strict=True))
        except (TypeError, ValueError):
            raise ValueError(f"That is no key of a {self.model.__name__}") from None

    @cached_property
    def _readers(self) -> list[Callable[[Any], Any]]:
        return [_reader(column.type) for column in sa.inspect(self.model).primary_key]


def _give_back_connection(session: Session) -> None:
    """Or a job that waits on something else would idle in a transaction, and drain the pool."""
    expires, session.expire_on_commit = session.expire_on_commit, False
    try:
        session.commit()  # of nothing: unlike a rollback, it can leave the rows loaded
    finally:
        session.expire_on_commit = expires


def _reader(kind: sa.types.TypeEngine[Any]) -> Callable[[Any], Any]:
    try:
        return TypeAdapter(kind.python_type).validate_python
    except NotImplementedError:  # a type of the app's own, which is given the JSON as it is
        return lambda part: part
