"""The database connection: queues in the table `jobs`, and their dead letters in `failed_jobs`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from sqsjobs import clock
from sqsjobs.connections.base import Message, Outgoing, Refusals, short_name
from sqsjobs.connections.database_engine import SERIAL, Moment, open_database
from sqsjobs.connections.polled import FAILED, PolledConnection, lost_leases, stored_name
from sqsjobs.envelope import Envelope
from sqsjobs.errors import QueueNotFound, UnreadableMessage


class _Table:
    """A table of messages, with its statements, which are costly to build."""

    def __init__(self, name: str, sent_at: str, *for_people: str) -> None:
        self.sent_at, self.for_people = sent_at, for_people
        self.table = table = sa.Table(
            name,
            sa.MetaData(),
            sa.Column("id", SERIAL, primary_key=True),
            sa.Column("queue", sa.Text, nullable=False),
            *(sa.Column(column, sa.Text) for column in for_people),
            sa.Column("payload", sa.Text, nullable=False),
            sa.Column("group_key", sa.Text),
            sa.Column(sent_at, Moment, nullable=False, server_default=sa.func.now()),
            sa.Column("available_at", Moment, nullable=False, server_default=sa.func.now()),
            sa.Column("receives", sa.Integer, nullable=False, server_default="0"),
            sa.Index(f"{name}_by_time", "queue", "available_at", "id"),
            sqlite_autoincrement=True,  # or an old handle could name a new row
        )
        row = table.c
        in_queue, due = row.queue == sa.bindparam("name"), row.available_at <= sa.bindparam("now")
        # In a CTE, since PostgreSQL may run a subquery again and so exceed its limit.
        first = sa.select(row.id).where(in_queue, due).order_by(row.available_at, row.id)
        chosen = first.limit(sa.bindparam("limit")).with_for_update(skip_locked=True).cte()
        held = (
            row.id.in_(sa.bindparam("ids")),  # without this SQLite reads the whole table
            sa.tuple_(row.id, row.receives).in_(sa.bindparam("leases")),
        )
        postpone = table.update().values(available_at=sa.bindparam("until"))
        self.insert = table.insert()
        self.take = (
            postpone.values(receives=row.receives + 1)
            .where(row.id.in_(sa.select(chosen.c.id)))
            .returning(row.id, row.receives, row.payload, row[sent_at], row.group_key)
        )
        self.hide = postpone.where(*held).returning(row.id, row.receives)
        self.delete = table.delete().where(*held)
        self.clear = table.delete().where(in_queue)
        states = due, ~due & (row.receives > 0), ~due & (row.receives == 0)
        self.count = sa.select(*map(sa.func.count().filter, states)).where(in_queue)

    def row(self, name: str, entry: Outgoing, now: float) -> dict[str, Any]:
        facts = _facts(entry.body)
        return {column: _text(facts.get(column)) for column in self.for_people} | {
            "queue": name,
            "payload": entry.body,
            "group_key": _text(entry.group),
            self.sent_at: now,
            "available_at": now + entry.delay,
        }


_JOBS = _Table("jobs", "created_at", "job_id", "job")
_FAILED_JOBS = _Table("failed_jobs", "failed_at", "job_id", "job", "error", "traceback")
_MARKS = sa.Table(
    "sqsjobs_queues",
    sa.MetaData(),
    sa.Column("app", sa.Text, primary_key=True),
    sa.Column("queue", sa.Text, primary_key=True),
    sa.Column("packages", sa.Text, nullable=False),
)


class DatabaseConnection(PolledConnection):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._database = open_database(url)

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Refusals:
        (table, name), now = _place(queue), clock.now()
        rows = [table.row(name, entry, now) for entry in entries]
        with self._begin() as database:
            database.execute(table.insert, rows)
        return {}

    def take(self, queue: str, limit: int, lease: int) -> list[Message]:
        table, name = _place(queue)
        with self._begin() as database:
            now = clock.now()
            wanted = {"name": name, "now": now, "limit": limit, "until": now + lease}
            rows = database.execute(table.take, wanted).all()
        return [
            Message(queue, str(id), f"{id}#{receives}", body, receives, sent_at, now, group)
            for id, receives, body, sent_at, group in sorted(rows)
        ]

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        with self._begin() as database:
            database.execute(_place(queue)[0].delete, _held(handles))
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        table, kept = _place(queue)[0], set[str]()
        with self._begin() as database:
            for seconds in {seconds for _, seconds in entries}:
                held = _held([handle for handle, span in entries if span == seconds])
                rows = database.execute(table.hide, held | {"until": clock.now() + seconds})
                kept.update(f"{id}#{receives}" for id, receives in rows)
        return lost_leases(index for index, entry in enumerate(entries) if entry[0] not in kept)

    def count(self, queue: str) -> tuple[int, int, int]:
        table, name = _place(queue)
        with self._begin() as database:
            counts = database.execute(table.count, {"name": name, "now": clock.now()}).one()
        return counts[0], counts[1], counts[2]

    def provision(self, queue: str) -> bool:
        stored_name(queue)
        return self._database.provision(_JOBS.table, _FAILED_JOBS.table)

    def clear(self, queue: str) -> None:
        table, name = _place(queue)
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


def _place(queue: str) -> tuple[_Table, str]:
    name = stored_name(queue)
    return _FAILED_JOBS if name.endswith(FAILED) else _JOBS, name.removesuffix(FAILED)


def _held(handles: Sequence[str]) -> dict[str, Any]:
    leases = [tuple(map(int, handle.split("#"))) for handle in handles]
    return {"ids": [lease[0] for lease in leases], "leases": leases}


def _facts(body: str) -> dict[str, str]:
    """What a person would look for in a row. Nothing reads these back."""
    facts = {}
    with suppress(UnreadableMessage):
        envelope = Envelope.parse(body)
        facts = {"job_id": envelope.id, "job": envelope.job}
        if failure := envelope.failure:
            facts |= {"error": f"{failure.type}: {failure.text}", "traceback": failure.traceback}
    return facts


def _text(text: str | None) -> str | None:
    return text and text.replace("\0", "\ufffd")  # PostgreSQL's text cannot hold NUL
