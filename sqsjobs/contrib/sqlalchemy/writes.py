"""Telling whether a statement has left something to commit, without reading its SQL.

A read that is taken for a write loses a job, because a session that only reads is closed with no
commit. A write that is taken for a read only sends a job early. So a statement counts as a write
only when SQLAlchemy or the driver says that it is one.
"""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.sql import visitors

from sqsjobs.contrib.sqlalchemy import internals

# PostgreSQL's reply to each statement begins with the name of the command that it ran.
_WRITING_COMMANDS = ("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CREATE", "ALTER", "DROP")

# SQLAlchemy reuses a compiled statement, so each is examined only once.
_examined: WeakKeyDictionary[sa.Compiled, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class SqliteActivity:
    """What a SQLite connection says about itself. A write changes one of the two."""

    in_transaction: bool
    total_changes: int

    def has_written_since(self, earlier: "SqliteActivity | None") -> bool:
        """Say whether something has been written since then, and is not yet committed."""
        return self.in_transaction and self != earlier


def sqlite_activity(connection: sa.Connection) -> SqliteActivity | None:
    """Return the connection's activity so far, or None if its database is not SQLite."""
    if connection.dialect.name != "sqlite":
        return None
    driver: Any = connection.connection.driver_connection
    return SqliteActivity(driver.in_transaction, driver.total_changes)


def is_autocommit(connection: sa.Connection) -> bool:
    """Say whether each statement on this connection is committed as soon as it has run."""
    activity = sqlite_activity(connection)
    if activity and activity.in_transaction:
        return False  # The app has turned the driver's own BEGIN off, and sends it itself.
    driver: Any = connection.connection.dbapi_connection
    try:
        return connection.dialect.detect_autocommit_setting(driver)
    except NotImplementedError:
        return connection.get_execution_options().get("isolation_level") == "AUTOCOMMIT"


def has_written(cursor: Any, context: Any) -> bool:
    """Say whether the statement that a cursor has just run wrote something or locked rows."""
    if context is not None and context.compiled is not None:
        if context.compiled not in _examined:
            _examined[context.compiled] = _is_built_to_write(context.compiled)
        if _examined[context.compiled]:
            return True
    if cursor.description is None and cursor.rowcount > 0:
        return True
    reply = getattr(cursor, "statusmessage", None) or ""
    return reply.startswith(_WRITING_COMMANDS)


def _is_built_to_write(compiled: sa.Compiled) -> bool:
    can_lock_rows = compiled.dialect.name != "sqlite"
    statement: Any = compiled.statement
    if isinstance(statement, sa.schema.ExecutableDDLElement):
        return True
    for part in visitors.iterate(statement):
        if isinstance(part, sa.UpdateBase):
            return True
        if can_lock_rows and internals.is_exclusive_row_lock(part):
            return True
    return False
