"""The SQLAlchemy integration. A session is "watched" if what made it was passed to `watch`.

Start reading at `set_up.py`. `listeners.py` follows each watched session's transaction and records
it in `sessions.py`, from which `transactions.py` decides what a dispatch waits for. Everything
undocumented that we use of SQLAlchemy is in `internals.py`.
"""

from sqsjobs.contrib.sqlalchemy.outbox import outbox_table
from sqsjobs.contrib.sqlalchemy.sessions import share_sessions
from sqsjobs.contrib.sqlalchemy.set_up import unwatch, watch

__all__ = ["outbox_table", "share_sessions", "unwatch", "watch"]
