"""The outbox through the app's own engines."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.orm import Session

from sqsjobs.contrib.deferred import DeferredJob
from sqsjobs.contrib.outbox import table
from sqsjobs.contrib.outbox.relay import Database
from sqsjobs.contrib.outbox.rows import Row
from sqsjobs.contrib.outbox.table import MissingTable, Search, Table
from sqsjobs.contrib.sqlalchemy import factories, internals
from sqsjobs.contrib.sqlalchemy.factories import SessionFactory
from sqsjobs.errors import SqsJobsError

T = TypeVar("T")

Bind = sa.Engine | sa.Connection

_MYSQL_LONGTEXT = sa.Text(2**32 - 1)  # MySQL's plain TEXT holds only 64 KiB.

_known_to_have_table: WeakSet[sa.Engine] = WeakSet()


def outbox_table(metadata: sa.MetaData) -> sa.Table:
    """Add the outbox's table to the app's metadata, for its migrations to create.

    Args:
        metadata: The metadata that the app's migrations or `create_all` read.

    Returns:
        The table.

    Example:
        outbox_table(Base.metadata)
    """
    return sa.Table(
        table.TABLE,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("queue", sa.String(255), nullable=False),
        sa.Column("job", sa.String(256), nullable=False),
        sa.Column(
            "payload", sa.Text().with_variant(_MYSQL_LONGTEXT, "mysql", "mariadb"), nullable=False
        ),
        sa.Column("deduplication_id", sa.String(128)),
        sa.Column("created_at", sa.DateTime(True), nullable=False, server_default=sa.func.now()),
        schema=sa.BLANK_SCHEMA,
        sqlite_autoincrement=True,  # Senders know a row by its id, so none may be used again.
    )


_TABLE = outbox_table(sa.MetaData())
_SELECT = sa.select(_TABLE.c.id, _TABLE.c.queue, _TABLE.c.payload, _TABLE.c.deduplication_id)


def is_known_to_have_table(bind: Bind) -> bool:
    """Say whether `has_table` has already found the table, and so needs no query."""
    return bind.engine in _known_to_have_table


def has_table(session: Session, bind: Bind) -> bool:
    """Look for the table. Unlike a failed insert, this leaves the transaction usable."""
    if not is_known_to_have_table(bind):
        if not _has_table(session.connection(bind_arguments={"bind": bind})):
            return False
        _known_to_have_table.add(bind.engine)
    return True


def missing_table() -> MissingTable:
    """Return the error that says how to create the table."""
    return MissingTable("Run `sqsjobs provision`, or call outbox_table(Base.metadata) and migrate.")


def write(session: Session, bind: Bind, jobs: Sequence[DeferredJob]) -> None:
    """Insert the jobs' rows in the session's transaction."""
    connection = session.connection(bind_arguments={"bind": bind})
    values = [job.columns or {} for job in jobs]
    # The rows are read back through the engine, so a tenant's schema on the session must not apply.
    options = {"schema_translate_map": _schemas(bind.engine)}
    insert = _TABLE.insert()
    try:
        if connection.dialect.insert_executemany_returning_sort_by_parameter_order:
            returning = insert.returning(_TABLE.c.id, sort_by_parameter_order=True)
            ids = list(connection.scalars(returning, values, execution_options=options))
        else:
            results = [connection.execute(insert, row, execution_options=options) for row in values]
            ids = [result.lastrowid for result in results]
    except sa.exc.DBAPIError as error:
        if table.lacks_table(error):
            raise missing_table() from None
        internals.hide_parameters(error)  # They hold the jobs' payloads.
        raise
    for job, row_id in zip(jobs, ids, strict=True):
        job.table = EngineTable(bind)
        job.row_id = row_id


@dataclass
class EngineTable(Table):
    """The outbox of one engine. An async engine's must be used inside an async session's call."""

    bind: Bind
    # `lock` sets this, for `existing` and `delete` to use inside its block.
    _lock_connection: sa.Connection | None = field(default=None, compare=False)

    def read(self, search: Search) -> list[Row]:
        query = _SELECT.where(_TABLE.c.id > search.after_id)
        if search.before_id is not None:
            query = query.where(_TABLE.c.id < search.before_id)
        matches = [_TABLE.c.payload.contains(text, autoescape=True) for text in search.texts]
        matches += [_TABLE.c.queue.endswith(queue, autoescape=True) for queue in search.queues]
        if matches:
            query = query.where(sa.or_(*matches))
        query = query.order_by(_TABLE.c.id.desc() if search.newest_first else _TABLE.c.id)
        with self._connect() as connection:
            return [Row(*values) for values in connection.execute(query.limit(table.ROWS_AT_ONCE))]

    def existing(self, ids: Collection[int]) -> set[int]:
        assert self._lock_connection is not None
        return set(
            self._lock_connection.scalars(sa.select(_TABLE.c.id).where(_TABLE.c.id.in_(ids)))
        )

    @contextmanager
    def lock(self, ids: Collection[int]) -> Iterator[list[Row]]:
        query = _SELECT.where(_TABLE.c.id.in_(ids)).order_by(_TABLE.c.id)
        with self._connect() as connection:
            self._lock_connection = connection
            if connection.dialect.name != "sqlite":
                locked = connection.execute(query.with_for_update(skip_locked=True))
                yield [Row(*values) for values in locked]
                return
            database_file = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
            connection.commit()
            with table.sqlite_lock(database_file) as is_ours:
                found = [Row(*values) for values in connection.execute(query)] if is_ours else []
                connection.commit()  # Even a reader would make the app's commits wait for SQS.
                yield found
                connection.commit()  # The next sender must not see the rows that were deleted.

    def delete(self, ids: Collection[int]) -> None:
        assert self._lock_connection is not None
        if self._lock_connection.dialect.name == "sqlite":
            # A transaction that has read cannot wait for the write lock.
            self._lock_connection.commit()
        self._lock_connection.execute(_TABLE.delete().where(_TABLE.c.id.in_(ids)))

    def run_blocking(self, work: Callable[[], T]) -> T:
        return factories.run_blocking(work)

    def create(self) -> bool:
        """Create the table if it is missing, and return whether it was."""
        with self._connect() as connection:
            if _has_table(connection):
                return False
            _TABLE.create(connection)
            return True

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        """Give a connection, and commit its work at the end."""
        bind = self.bind
        with (
            _translating_errors(),
            bind.connect() if isinstance(bind, sa.Engine) else nullcontext(bind) as connection,
        ):
            if isinstance(bind, sa.Engine) and connection.dialect.name == "postgresql":
                # Autocommit would hold no locks, and a stricter level would make senders conflict.
                connection.execution_options(isolation_level="READ COMMITTED")
            try:
                yield connection
            except BaseException:
                connection.rollback()
                raise
            connection.commit()


@dataclass(frozen=True)
class WatchedDatabase(Database):
    """One of a factory's engines. If `engine` is None, the one that its sessions choose."""

    factory: SessionFactory
    engine: sa.Engine | None

    def use(self, work: Callable[[EngineTable], None]) -> None:
        def use_session(session: Session) -> None:
            with _translating_errors():
                bind = self.engine or session.get_bind()
            work(EngineTable(bind))

        with self.factory.session() as session:
            factories.run_in(session, use_session)


def databases() -> list[WatchedDatabase]:
    """Return each database that a watched sessionmaker is bound to, once."""
    by_engine: dict[sa.Engine, WatchedDatabase] = {}
    unbound = []
    for factory in factories.watched.values():
        for engine in factory.engines:
            by_engine.setdefault(engine, WatchedDatabase(factory, engine))
        if not factory.engines:
            unbound.append(WatchedDatabase(factory, None))
    return [*by_engine.values(), *unbound]


def bound_databases() -> list[WatchedDatabase]:
    """Return the databases whose engines are known once the app is imported."""
    return [database for database in databases() if database.engine is not None]


def create_tables() -> bool:
    """Create the table in each watched database that lacks it, and return whether any did."""
    created: list[bool] = []
    for database in bound_databases():
        database.use(lambda outbox: created.append(outbox.create()))
    return any(created)


def _has_table(connection: sa.Connection) -> bool:
    schema = (_schemas(connection.engine) or {}).get(None)
    return sa.inspect(connection).has_table(table.TABLE, schema)


def _schemas(engine: sa.Engine) -> dict[str | None, str | None] | None:
    return engine.get_execution_options().get("schema_translate_map")


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except SqsJobsError:
        raise
    except Exception as error:  # While asyncpg connects, its errors are not SQLAlchemy's.
        if table.lacks_table(error):
            raise missing_table() from None
        raise table.unavailable(getattr(error, "orig", error)) from None
