"""One pool for each database URL, shared by the connection and the store, raising our errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import AccessDenied, ConfigurationError, ServiceError, SqsJobsError, Unavailable

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# So that a server that has vanished is an error, and not a hang. The URL's own values win.
_PATIENCE = {"connect_timeout": "10", "keepalives_idle": "15", "tcp_user_timeout": "30000"}
_PROVISIONING = 0x7371736A6F6273  # an advisory lock's number


class Moment(sa.TypeDecorator[float]):
    """Epoch seconds to us, and a timestamp in UTC to whoever reads the table."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> datetime:
        return datetime.fromtimestamp(value, UTC)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> float:
        return float(value.replace(tzinfo=value.tzinfo or UTC).timestamp())


class Database:
    def __init__(self, url: str) -> None:
        self._engine = _engine(url)
        self.is_sqlite = self._engine.name == "sqlite"

    @contextmanager
    def begin(self, if_no_table: SqsJobsError | None = None) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.TimeoutError:
            raise Unavailable("The database is too slow: every connection is in use.") from None
        except sa.exc.DBAPIError as error:
            raise _translate(error, if_no_table) from None

    def provision(self, *tables: sa.Table) -> bool:
        with self.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # readers block no writer
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_PROVISIONING)))
            found = sa.inspect(connection)
            missing = [table for table in tables if not found.has_table(table.name)]
            for table in tables:
                if table in missing:
                    table.create(connection)
                elif set(table.c.keys()) - {each["name"] for each in found.get_columns(table.name)}:
                    raise ConfigurationError(
                        f"The database has another table named {table.name}. "
                        "Give sqsjobs a database or a schema of its own."
                    )
        return bool(missing)


@once_per_process
def open_database(url: str) -> Database:
    return Database(url)


def _engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if not url or "@" in (url.host or ""):  # the rest of a password, which errors would show
        raise ConfigurationError(
            "The database URL cannot be read. Write it like sqlite:///jobs.db or "
            "postgresql://user:password@host/name, with any @ in the password as %40."
        )
    if url.drivername.lower().startswith("sqlite"):
        if url.host or url.database in (None, "", ":memory:"):
            raise ConfigurationError(
                "A SQLite URL must name a file: sqlite:///jobs.db, or sqlite:////full/path.db."
            )
        # SQLite has one writer at a time, and threads queue better here than on its lock.
        url = url.set(drivername="sqlite", query={"timeout": "30", **url.query})
        return sa.create_engine(url, pool_size=1, max_overflow=0, hide_parameters=True)
    driver = "psycopg2" if url.drivername.endswith("+psycopg2") else "psycopg"
    url = url.set(drivername=f"postgresql+{driver}", query={**_PATIENCE, **url.query})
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
    reason = str(error.orig).partition("\n")[0].rstrip(". ")  # later lines may quote a row
    code = getattr(getattr(error.orig, "diag", None), "sqlstate", None)
    if if_no_table and (code == "42P01" or reason.startswith("no such table")):
        return if_no_table
    if code == "42501":
        return AccessDenied(f"The database refused: {reason}.")
    if error.connection_invalidated or isinstance(error, sa.exc.OperationalError):
        return Unavailable(f"The database is unavailable: {reason}.")
    return ServiceError(f"The database refused: {reason}.")
