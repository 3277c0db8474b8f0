"""The store in a database: the table `sqsjobs_store`."""

import json
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from sqsjobs import settings
from sqsjobs._util import clock
from sqsjobs.connections.database_engine import Moment, open_database
from sqsjobs.errors import StoreMissing
from sqsjobs.stores.base import ANY, Key, Record, Store, new_version

PAGE = 500
PURGE_EVERY = 60

_TABLE = sa.Table(
    "sqsjobs_store",
    sa.MetaData(),
    sa.Column("prefix", sa.Text, primary_key=True),
    # Bytes, so that any text fits and the order is the same under every collation.
    sa.Column("folder", sa.LargeBinary, primary_key=True),
    sa.Column("name", sa.LargeBinary, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("expires_at", Moment, nullable=False, index=True),
)
_row, _given = _TABLE.c, sa.bindparam
_key = tuple(_TABLE.primary_key)
_in_folder = (_row.prefix == _given("in_prefix")) & (_row.folder == _given("in_folder"))
_is_it = _in_folder & (_row.name == _given("named"))
_is_live = _row.expires_at > _given("now")
_as_expected = _is_it & _is_live & (_row.version == _given("expect"))
_content: dict[str, Any] = {
    name: _given(f"new_{name}") for name in ("value", "version", "expires_at")
}

_GET = sa.select(_row.value, _row.version).where(_is_it, _is_live)
_PAGE = (
    sa.select(_row.name, _row.value, _row.version)
    .where(_in_folder, _row.name >= _given("named"), _is_live)
    .order_by(_row.name)
    .limit(PAGE)
)
_REPLACE = _TABLE.update().where(_as_expected).values(_content).returning(_row.version)
_DELETE = _TABLE.delete().where(_is_it)
_expired = sa.select(*_key).where(~_is_live).with_for_update(skip_locked=True)
_PURGE = _TABLE.delete().where(sa.tuple_(*_key).in_(_expired))


class DatabaseStore(Store):
    def __init__(self, url: str) -> None:
        self._database = open_database(url)
        self._purge_at = 0.0
        new = (sqlite.insert if self._database.is_sqlite else postgresql.insert)(_TABLE).values(
            prefix=_given("in_prefix"), folder=_given("in_folder"), name=_given("named"), **_content
        )
        # The statement for each kind of expectation. It returns a row if that was met.
        self._writes = {
            expect: new.on_conflict_do_update(
                index_elements=_key,
                set_={name: new.excluded[name] for name in _content},
                where=condition,
            ).returning(_row.version)
            for expect, condition in ((ANY, None), (None, ~_is_live))
        }

    def get(self, key: Key) -> Record | None:
        with self._begin() as database:
            row = database.execute(_GET, _at(key)).first()
        return Record(json.loads(row.value), row.version) if row else None

    def scan(self, folder: str) -> Iterator[tuple[str, Record]]:
        start = ""
        while True:
            with self._begin() as database:
                rows = database.execute(_PAGE, _at((folder, start))).all()
            for name, value, version in rows:
                yield name.decode(), Record(json.loads(value), version)
            if len(rows) < PAGE:
                return
            start = rows[-1].name.decode() + "\0"

    def commit(self, key: Key, value: Any, ttl: float, expect: str | None = ANY) -> bool:
        self._purge()
        change = {
            "expect": expect,
            "new_value": json.dumps(value),
            "new_version": new_version(),
            "new_expires_at": clock.now() + ttl,
        }
        with self._begin() as database:
            if not database.execute(self._writes.get(expect, _REPLACE), _at(key) | change).all():
                return False
            if value is None:
                database.execute(_DELETE, _at(key))
        return True

    def provision(self) -> bool:
        return self._database.provision(_TABLE)

    def _purge(self) -> None:
        if time.monotonic() >= self._purge_at:
            self._purge_at = time.monotonic() + PURGE_EVERY
            with self._begin() as database:
                database.execute(_PURGE, {"now": clock.now()})

    def _begin(self) -> AbstractContextManager[sa.Connection]:
        return self._database.begin(
            StoreMissing(f"The database has no table {_TABLE.name}. Run: sqsjobs provision")
        )


def _at(key: Key) -> dict[str, Any]:
    return {
        "in_prefix": settings.current().prefix,
        "in_folder": key[0].encode(),
        "named": key[1].encode(),
        "now": clock.now(),
    }
