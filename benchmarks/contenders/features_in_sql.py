"""The same for jobs that carry a row, and are dispatched in a transaction."""

import os
import sys

from sqlalchemy import create_engine, orm

from sqsjobs import Job, Ref
from sqsjobs.contrib.outbox.sender import Sender
from sqsjobs.contrib.sqlalchemy import outbox_table, watch

engine = create_engine("sqlite:///app.sqlite3")
Session = watch(orm.sessionmaker(engine))


class Base(orm.DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "rows"

    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


class WithRow(Job):
    row: Ref[Row]

    def handle(self):
        assert self.row.id


def in_one_transaction(count):
    with Session.begin() as session:
        session.add_all(rows := [Row() for _ in range(count)])
        session.flush()
        for row in rows:
            WithRow(row=row).dispatch()


if __name__ == "__main__":
    import features

    if os.environ.get("LEAVE_ROWS_IN_OUTBOX"):  # This gives the relay a backlog to be timed on.
        Sender.send = lambda sender, jobs: None
    outbox_table(Base.metadata)
    Base.metadata.create_all(engine)
    features.main({"Ref, after commit": in_one_transaction}, *sys.argv[1:])
