"""The database connection: queues in the table `jobs`, and their dead letters in `failed_jobs`.

A message is visible once its `available_at` has passed. Receiving it moves that time to the end of
the lease and adds one to `receives`. A handle is the row's id and that number, so it stops working
once the message is received again.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json
from sqlalchemy.dialects import postgresql, sqlite

from sqsjobs._util import clock
from sqsjobs.connections.base import Message, Refusals, SendEntry, short_name
from sqsjobs.connections.database_engine import ROW_ID_TYPE, EpochSeconds, open_database
from sqsjobs.connections.polled import (
    DEAD_LETTER_SUFFIX,
    MessageCounts,
    PolledConnection,
    lost_leases,
    stored_name,
)
from sqsjobs.errors import QueueNotFound


class _MessageTable:
    """A table of messages, and its statements, which are built once because that is slow.

    Args:
        name: The table's name.
        sent_at_column: The name of the column for when a message was sent.
        summary_columns: Columns that repeat parts of the body, for people who query the table.
    """

    def __init__(self, name: str, sent_at_column: str, summary_columns: Sequence[str]) -> None:
        self._sent_at_column = sent_at_column
        self._summary_columns = summary_columns
        table = sa.Table(
            name,
            sa.MetaData(),
            sa.Column("id", ROW_ID_TYPE, primary_key=True),
            sa.Column("queue", sa.Text, nullable=False),
            *(sa.Column(column, sa.Text) for column in summary_columns),
            sa.Column("payload", sa.Text, nullable=False),
            sa.Column("group_key", sa.Text),
            sa.Column(sent_at_column, EpochSeconds, nullable=False, server_default=sa.func.now()),
            sa.Column("available_at", EpochSeconds, nullable=False, server_default=sa.func.now()),
            sa.Column("receives", sa.Integer, nullable=False, server_default="0"),
            sa.Index(f"{name}_by_time", "queue", "available_at", "id"),
            # Otherwise SQLite reuses ids, and an old handle could match a new row.
            sqlite_autoincrement=True,
        )
        self.table = table

        row = table.c
        in_queue = row.queue == sa.bindparam("name")
        is_visible = row.available_at <= sa.bindparam("now")
        # This is a CTE because PostgreSQL may run a subquery again, and so exceed its limit.
        next_visible = (
            sa.select(row.id)
            .where(in_queue, is_visible)
            .order_by(row.available_at, row.id)
            .limit(sa.bindparam("limit"))
            .with_for_update(skip_locked=True)
            .cte()
        )
        matches_handles = sa.and_(
            # The second condition implies the first, but with it alone SQLite reads every row.
            row.id.in_(sa.bindparam("ids")),
            sa.tuple_(row.id, row.receives).in_(sa.bindparam("leases")),
        )
        postpone = table.update().values(available_at=sa.bindparam("until"))

        self.insert = table.insert()
        self.take = (
            postpone.values(receives=row.receives + 1)
            .where(row.id.in_(sa.select(next_visible.c.id)))
            .returning(row.id, row.receives, row.payload, row[sent_at_column], row.group_key)
        )
        self.hide = postpone.where(matches_handles).returning(row.id, row.receives)
        self.delete = table.delete().where(matches_handles)
        self.clear = table.delete().where(in_queue)
        self.count = sa.select(
            sa.func.count().filter(is_visible),
            sa.func.count().filter(~is_visible & (row.receives > 0)),
            sa.func.count().filter(~is_visible & (row.receives == 0)),
        ).where(in_queue)

    def new_row(self, queue_name: str, entry: SendEntry, now: float) -> dict[str, Any]:
        summary = _summarize(entry.body)
        return {column: _without_nul(summary.get(column)) for column in self._summary_columns} | {
            "queue": queue_name,
            "payload": entry.body,
            "group_key": _without_nul(entry.group),
            self._sent_at_column: now,
            "available_at": now + entry.delay,
        }


_JOBS = _MessageTable("jobs", "created_at", ["job_id", "job"])
_FAILED_JOBS = _MessageTable("failed_jobs", "failed_at", ["job_id", "job", "error", "traceback"])
_MARKS = sa.Table(
    "sqsjobs_queues",
    sa.MetaData(),
    sa.Column("app", sa.Text, primary_key=True),
    sa.Column("queue", sa.Text, primary_key=True),
    sa.Column("packages", sa.Text, nullable=False),
)


class DatabaseConnection(PolledConnection):
    """The connection for a `postgresql://` or `sqlite://` URL."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._database = open_database(url)

    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        table, name = _locate(queue)
        now = clock.now()
        rows = [table.new_row(name, entry, now) for entry in entries]
        with self._begin() as database:
            database.execute(table.insert, rows)
        return {}

    def take(self, queue: str, limit: int, lease: int) -> list[Message]:
        table, name = _locate(queue)
        with self._begin() as database:
            now = clock.now()
            parameters = {"name": name, "now": now, "limit": limit, "until": now + lease}
            rows = database.execute(table.take, parameters).all()
        messages = []
        for row_id, receives, body, sent_at, group in sorted(rows):
            handle = _handle(row_id, receives)
            messages.append(
                Message(queue, str(row_id), handle, body, receives, sent_at, now, group)
            )
        return messages

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        table, _ = _locate(queue)
        with self._begin() as database:
            database.execute(table.delete, _handle_parameters(handles))
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        table, _ = _locate(queue)
        hidden: set[str] = set()
        with self._begin() as database:
            for duration in {seconds for _, seconds in entries}:
                handles = [handle for handle, seconds in entries if seconds == duration]
                parameters = _handle_parameters(handles) | {"until": clock.now() + duration}
                rows = database.execute(table.hide, parameters)
                hidden.update(_handle(row_id, receives) for row_id, receives in rows)
        return lost_leases(
            index for index, (handle, _) in enumerate(entries) if handle not in hidden
        )

    def count(self, queue: str) -> MessageCounts:
        table, name = _locate(queue)
        with self._begin() as database:
            counts = database.execute(table.count, {"name": name, "now": clock.now()}).one()
        return MessageCounts(*counts)

    def provision(self, queue: str) -> bool:
        stored_name(queue)  # This refuses a FIFO queue.
        return self._database.provision(_JOBS.table, _FAILED_JOBS.table)

    def clear(self, queue: str) -> None:
        table, name = _locate(queue)
        with self._begin() as database:
            database.execute(table.clear, {"name": name})

    def mark(self, queue: str, app: str, packages: Sequence[str]) -> None:
        self._database.provision(_MARKS)  # The first mark creates the table.
        insert = sqlite.insert if self._database.is_sqlite else postgresql.insert
        change = {"packages": " ".join(packages)}
        statement = insert(_MARKS).values(app=app, queue=short_name(queue), **change)
        with self._begin() as database:
            database.execute(
                statement.on_conflict_do_update(index_elements=["app", "queue"], set_=change)
            )

    def marks(self, app: str) -> dict[str, list[str]]:
        query = sa.select(_MARKS.c.queue, _MARKS.c.packages).where(_MARKS.c.app == app)
        try:
            with self._begin() as database:
                return {row.queue: row.packages.split() for row in database.execute(query)}
        except QueueNotFound:  # There is no table, so nothing has been marked yet.
            return {}

    def _begin(self) -> AbstractContextManager[sa.Connection]:
        return self._database.begin(
            QueueNotFound("The database has no tables for jobs. Run: sqsjobs provision")
        )


def _locate(queue: str) -> tuple[_MessageTable, str]:
    """Return the table that holds the queue, and the value of its rows' `queue` column."""
    name = stored_name(queue)
    if name.endswith(DEAD_LETTER_SUFFIX):
        return _FAILED_JOBS, name.removesuffix(DEAD_LETTER_SUFFIX)
    return _JOBS, name


def _handle(row_id: int, receives: int) -> str:
    return f"{row_id}#{receives}"


def _handle_parameters(handles: Sequence[str]) -> dict[str, Any]:
    leases = [tuple(map(int, handle.split("#"))) for handle in handles]
    return {"ids": [row_id for row_id, _ in leases], "leases": leases}


def _summarize(body: str) -> dict[str, str]:
    """Return the values of the summary columns, as far as the body has them."""
    summary = {}
    # The body may be any text, and only that of a failed job has a failure.
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        fields = from_json(body)
        summary = {"job_id": str(fields.get("id", "")), "job": str(fields["job"])}
        failure = fields["failure"]
        summary["error"] = f"{failure['type']}: {failure['text']}"
        summary["traceback"] = str(failure["traceback"])
    return summary


def _without_nul(text: str | None) -> str | None:
    """Replace NUL characters, which a PostgreSQL text column cannot hold."""
    return text and text.replace("\0", "\ufffd")
