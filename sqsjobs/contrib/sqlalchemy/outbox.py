"""The outbox through the app's own sessions."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from sqsjobs.contrib import outbox
from sqsjobs.contrib.outbox import Choice, Outbox, Row, Send
from sqsjobs.contrib.sqlalchemy.sources import Source, off_loop, run_in
from sqsjobs.errors import ConfigurationError, Unavailable


def outbox_table(metadata: sa.MetaData) -> sa.Table:
    """Add the outbox's table to the app's metadata, for its migrations to create."""
    return sa.Table(
        outbox.TABLE,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("queue", sa.String(255), nullable=False),
        sa.Column("job", sa.String(256), nullable=False),
        sa.Column("payload", sa.Text, nullable=False),
        sa.Column("deduplication_id", sa.String(128)),
        sa.Column("created_at", sa.DateTime(True), nullable=False, server_default=sa.func.now()),
        schema=sa.BLANK_SCHEMA,
        sqlite_autoincrement=True,  # the relay knows a stuck row by its id
    )


_TABLE = outbox_table(sa.MetaData())


def write(session: Session, rows: list[dict[str, Any]]) -> None:
    try:
        session.execute(_TABLE.insert(), rows)
    except sa.exc.DBAPIError as error:
        _explain_missing_table(error)
        error.hide_parameters = True
        raise


class SessionOutbox(Outbox):
    def __init__(self, source: Source) -> None:
        self._source = source

    def move(self, send: Send, choice: Choice) -> int:
        first = (
            sa.select(*(_TABLE.c[name] for name in Row._fields))
            .where(
                _TABLE.c.id.not_in(choice.except_ids), _TABLE.c.queue.not_in(choice.except_queues)
            )
            .order_by(_TABLE.c.id.desc() if choice.newest else _TABLE.c.id)
            .limit(outbox.ROWS_AT_ONCE)
            .with_for_update(skip_locked=choice.newest)
        )

        def move(session: Session) -> int:
            rows = [Row(*values) for values in session.execute(first)]
            if session.get_bind().dialect.name == "sqlite":
                session.commit()  # it locks only the whole file, and the app must not wait for SQS
            if rows:
                session.execute(
                    _TABLE.delete().where(_TABLE.c.id.in_(off_loop(lambda: send(rows))))
                )
                session.commit()
            return len(rows)

        try:
            with self._source.session() as session:
                return run_in(session, move)
        except Exception as error:  # while it connects, asyncpg's errors are not SQLAlchemy's
            _explain_missing_table(error)
            raise Unavailable(outbox.unavailable(getattr(error, "orig", error))) from None


def _explain_missing_table(error: Exception) -> None:
    if outbox.lacks_table(error):
        raise ConfigurationError(
            "The outbox has no table. Call outbox_table(Base.metadata), and migrate."
        ) from None
