"""SQLAlchemy: in a session that is watched, a dispatch waits for the commit."""

from sqsjobs.contrib.sqlalchemy.feature import AfterCommit
from sqsjobs.contrib.sqlalchemy.outbox import outbox_table
from sqsjobs.contrib.sqlalchemy.transactions import share_sessions
from sqsjobs.contrib.sqlalchemy.watching import unwatch, watch

__all__ = ["AfterCommit", "outbox_table", "share_sessions", "unwatch", "watch"]
