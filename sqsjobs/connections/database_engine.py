"""Access to a PostgreSQL or SQLite database, shared by the database connection and the store.

A process has one connection pool for each URL. The driver's errors are raised as those of sqsjobs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import AccessDenied, ConfigurationError, ServiceError, SqsJobsError, Unavailable

# SQLite numbers rows by itself only in a column whose type is exactly INTEGER.
ROW_ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# With these, a server that has vanished causes an error and not a hang. The URL may override them.
_POSTGRES_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "15", "tcp_user_timeout": "30000"}
_PROVISION_LOCK_ID = 0x7371736A6F6273  # "sqsjobs" in ASCII, as a PostgreSQL advisory lock.

_SQLSTATE_UNDEFINED_TABLE = "42P01"
_SQLSTATE_INSUFFICIENT_PRIVILEGE = "42501"


class EpochSeconds(sa.TypeDecorator[float]):
    """A column that is seconds since 1970 in Python, and a readable UTC timestamp in the table."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> datetime:
        return datetime.fromtimestamp(value, UTC)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> float:
        return float(value.replace(tzinfo=value.tzinfo or UTC).timestamp())


class Database:
    """A pool of connections to one database. Get it from `open_database`."""

    def __init__(self, url: str) -> None:
        self._engine = _create_engine(url)
        self.is_sqlite = self._engine.name == "sqlite"

    @contextmanager
    def begin(self, if_no_table: SqsJobsError | None = None) -> Iterator[sa.Connection]:
        """Run the `with` block in a transaction, which commits unless the block raises.

        Args:
            if_no_table: The error to raise if a statement names a table that does not exist.

        Raises:
            Unavailable: If the database is down or too busy.
            AccessDenied: If the user lacks a privilege.
            ServiceError: If the database refused for another reason.
        """
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.TimeoutError:
            raise Unavailable("The database is too slow: every connection is in use.") from None
        except sa.exc.DBAPIError as error:
            raise _translate(error, if_no_table) from None

    def provision(self, *tables: sa.Table) -> bool:
        """Create the tables that are missing, and return whether any was.

        Raises:
            ConfigurationError: If a table of the same name exists and lacks some of the columns.
        """
        with self.begin() as connection:
            # Take a lock first, because several processes may provision at the same time.
            if self.is_sqlite:
                # In WAL mode, readers do not block the writer.
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_PROVISION_LOCK_ID)))
            inspector = sa.inspect(connection)
            missing = [table for table in tables if not inspector.has_table(table.name)]
            for table in tables:
                if table in missing:
                    table.create(connection)
                    continue
                existing_columns = {column["name"] for column in inspector.get_columns(table.name)}
                if not existing_columns.issuperset(table.c.keys()):
                    raise ConfigurationError(
                        f"The database has another table named {table.name}. "
                        "Give sqsjobs a database or a schema of its own."
                    )
        return bool(missing)


@once_per_process
def open_database(url: str) -> Database:
    """Return this process's pool for the URL."""
    return Database(url)


def _create_engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # An @ in the host means that part of the password was read as the host, which errors quote.
    if not url or "@" in (url.host or ""):
        raise ConfigurationError(
            "The database URL cannot be read. Write it like sqlite:///jobs.db or "
            "postgresql://user:password@host/name, with any @ in the password as %40."
        )
    if url.drivername.lower().startswith("sqlite"):
        if url.host or url.database in (None, "", ":memory:"):
            raise ConfigurationError(
                "A SQLite URL must name a file: sqlite:///jobs.db, or sqlite:////full/path.db."
            )
        # SQLite allows one writer at a time. With one connection, threads wait their turn in the
        # pool, which is quicker and fairer than polling for the file's lock.
        url = url.set(drivername="sqlite", query={"timeout": "30", **url.query})
        return sa.create_engine(url, pool_size=1, max_overflow=0, hide_parameters=True)
    driver = "psycopg2" if url.drivername.endswith("+psycopg2") else "psycopg"
    url = url.set(drivername=f"postgresql+{driver}", query={**_POSTGRES_TIMEOUTS, **url.query})
    try:
        return sa.create_engine(
            url,
            max_overflow=0,
            pool_pre_ping=True,
            isolation_level="READ COMMITTED",
            hide_parameters=True,
        )
    except ImportError:
        raise ConfigurationError(
            f"PostgreSQL needs {driver}. Install sqsjobs with its [postgres] extra."
        ) from None


def _translate(error: sa.exc.DBAPIError, if_no_table: SqsJobsError | None) -> SqsJobsError:
    # Only the first line is kept, because later ones may quote a row, and so a payload.
    reason = str(error.orig).partition("\n")[0].rstrip(". ")
    code = getattr(getattr(error.orig, "diag", None), "sqlstate", None)
    if if_no_table and (code == _SQLSTATE_UNDEFINED_TABLE or reason.startswith("no such table")):
        return if_no_table
    if code == _SQLSTATE_INSUFFICIENT_PRIVILEGE:
        return AccessDenied(f"The database refused: {reason}.")
    if error.connection_invalidated or isinstance(error, sa.exc.OperationalError):
        return Unavailable(f"The database is unavailable: {reason}.")
    return ServiceError(f"The database refused: {reason}.")
