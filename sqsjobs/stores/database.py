"""The store in PostgreSQL or SQLite: one row of the table `sqsjobs_store` for each record."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from sqsjobs import settings
from sqsjobs._util import clock
from sqsjobs.connections.database_engine import EpochSeconds, open_database
from sqsjobs.errors import StoreMissing
from sqsjobs.stores import guard
from sqsjobs.stores.base import ANY, CommitResult, Key, Page, Record, ScanRange, Store, Write

PURGE_INTERVAL_S = 60
PURGE_LIMIT = 1000  # A purge is part of a write, so it must end well within the time limit.

_TABLE = sa.Table(
    "sqsjobs_store",
    sa.MetaData(),
    sa.Column("prefix", sa.Text, primary_key=True),
    # Keys are bytes, so that any text fits and the order is the same under every collation.
    # The column `folder` holds the key's partition.
    sa.Column("folder", sa.LargeBinary, primary_key=True),
    sa.Column("name", sa.LargeBinary, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("expires_at", EpochSeconds, nullable=False, index=True),
)
_columns = _TABLE.c
_primary_key = tuple(_TABLE.primary_key)

# The common statements are built once, because building one costs more than running it.
_has_key = sa.and_(
    _columns.prefix == sa.bindparam("key_prefix"),
    _columns.folder == sa.bindparam("key_partition"),
    _columns.name == sa.bindparam("key_name"),
)
_is_live = _columns.expires_at > sa.bindparam("now")
_new_content: dict[str, Any] = {
    name: sa.bindparam(f"new_{name}") for name in ("value", "version", "expires_at")
}
_expired_keys = (
    sa.select(*_primary_key).where(~_is_live).limit(PURGE_LIMIT).with_for_update(skip_locked=True)
)

_GET = sa.select(_columns.value, _columns.version).where(_has_key, _is_live)
_REPLACE_VERSION = (
    _TABLE.update()
    .where(_has_key, _is_live, _columns.version == sa.bindparam("expect"))
    .values(_new_content)
    .returning(_columns.version)
)
_DELETE = _TABLE.delete().where(_has_key)
_PURGE = _TABLE.delete().where(sa.tuple_(*_primary_key).in_(_expired_keys))


class DatabaseStore(Store):
    """The store for a `postgresql://` or `sqlite://` URL."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._database = open_database(url)
        self._next_purge_at = 0.0
        self._upsert = self._build_upsert(only_if=None)
        self._insert_if_absent = self._build_upsert(only_if=~_is_live)

    def _get(self, key: Key) -> Record | None:
        with self._transaction() as connection:
            return _read(connection, key)

    def _get_many(self, keys: Sequence[Key]) -> dict[Key, Record]:
        has_any_key = sa.or_(
            *(
                sa.and_(_in_partition(partition), _columns.name == name.encode())
                for partition, name in keys
            )
        )
        query = sa.select(_TABLE).where(has_any_key, _is_live)
        with self._transaction() as connection:
            rows = connection.execute(query, {"now": clock.now()}).all()
        return {(row.folder.decode(), row.name.decode()): _record(row) for row in rows}

    def _scan(self, wanted: ScanRange) -> Iterator[Page]:
        name = _columns.name
        whole_range = (
            sa.select(name, _columns.value, _columns.version)
            .where(_in_partition(wanted.partition), name >= wanted.start.encode(), _is_live)
            .order_by(name.desc() if wanted.reverse else name)
        )
        if wanted.end is not None:
            whole_range = whole_range.where(name < wanted.end.encode())

        remaining = whole_range
        for size in wanted.page_sizes():
            with self._transaction() as connection:
                rows = connection.execute(remaining.limit(size), {"now": clock.now()}).all()
            yield [(row.name.decode(), _record(row)) for row in rows]
            if len(rows) < size:
                return
            last_name = rows[-1].name
            remaining = whole_range.where(name < last_name if wanted.reverse else name > last_name)

    def _commit(self, write: Write, expect: str | None) -> CommitResult:
        self._purge_if_due()
        with self._transaction() as connection:
            if self._write(connection, write, expect):
                return CommitResult(written=True)
            return CommitResult(written=False, current=_read(connection, write.key))

    def _put_many(self, writes: Sequence[Write]) -> None:
        self._purge_if_due()
        with self._transaction() as connection:
            # All writers lock rows in the same order, so that two of them cannot deadlock.
            for write in sorted(writes, key=lambda write: write.key):
                self._write(connection, write, ANY)

    def _provision(self) -> bool:
        return self._database.provision(_TABLE)

    def _write(self, connection: sa.Connection, write: Write, expect: str | None) -> bool:
        """Make the write if the row is as expected, and return whether it was."""
        statement: sa.Executable = _REPLACE_VERSION
        if expect == ANY:
            statement = self._upsert
        elif expect is None:
            statement = self._insert_if_absent
        parameters = _key_parameters(write.key) | {
            "expect": expect,
            "new_value": write.text or "null",
            "new_version": write.version,
            "new_expires_at": write.expires_at,
        }
        if not connection.execute(statement, parameters).all():
            return False
        # A delete first writes the row too, which checks the expectation and locks the row.
        if write.text is None:
            connection.execute(_DELETE, _key_parameters(write.key))
        return True

    def _build_upsert(self, only_if: sa.ColumnElement[bool] | None) -> sa.Executable:
        """Build an insert that replaces an existing row, if that row meets the condition."""
        insert = sqlite.insert if self._database.is_sqlite else postgresql.insert
        new_row = insert(_TABLE).values(
            prefix=sa.bindparam("key_prefix"),
            folder=sa.bindparam("key_partition"),
            name=sa.bindparam("key_name"),
            **_new_content,
        )
        return new_row.on_conflict_do_update(
            index_elements=_primary_key,
            set_={name: new_row.excluded[name] for name in _new_content},
            where=only_if,
        ).returning(_columns.version)

    def _purge_if_due(self) -> None:
        """Delete expired rows now and then, since a database does not do so by itself."""
        if time.monotonic() < self._next_purge_at:
            return
        self._next_purge_at = time.monotonic() + PURGE_INTERVAL_S
        with self._transaction() as connection:
            deleted = connection.execute(_PURGE, {"now": clock.now()}).rowcount
        if deleted >= PURGE_LIMIT:
            self._next_purge_at = 0.0

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        missing = StoreMissing(f"The database has no table {_TABLE.name}. Run: sqsjobs provision")
        with self._database.begin(missing) as connection:
            yield connection
            guard.stop_if_abandoned()


def _read(connection: sa.Connection, key: Key) -> Record | None:
    row = connection.execute(_GET, _key_parameters(key)).first()
    return _record(row) if row else None


def _record(row: Any) -> Record:
    return Record(json.loads(row.value), row.version)


def _in_partition(partition: str) -> sa.ColumnElement[bool]:
    return sa.and_(
        _columns.prefix == settings.current().prefix, _columns.folder == partition.encode()
    )


def _key_parameters(key: Key) -> dict[str, Any]:
    partition, name = key
    return {
        "key_prefix": settings.current().prefix,
        "key_partition": partition.encode(),
        "key_name": name.encode(),
        "now": clock.now(),
    }
