"""An app on SQLAlchemy. In a process that a test starts, it watches TEST_DATABASE."""

import os
from datetime import date
from uuid import UUID, uuid4

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_object_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, object_session, sessionmaker

from sqsjobs import Job, Ref
from sqsjobs.contrib.sqlalchemy import outbox_table, watch
from tests.support.ledger import note


class Base(DeclarativeBase):
    pass


class Show(Base):
    __tablename__ = "shows"

    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str] = mapped_column(default="")


class Airing(Base):
    __tablename__ = "airings"

    channel: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    day: Mapped[date] = mapped_column(primary_key=True)


outbox_table(Base.metadata)


class Publish(Job):
    show: Ref[Show]

    def handle(self):
        note("published", self.show.title)
        self.show.title += "!"
        object_session(self.show).commit()


class AsyncPublish(Publish):
    async def handle(self):
        note("published", self.show.title)
        self.show.title += "!"
        await async_object_session(self.show).commit()


def sync_engine(url):
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))


def async_engine(url, **options):
    url = url.replace("postgresql:", "postgresql+psycopg:").replace("sqlite:", "sqlite+aiosqlite:")
    return create_async_engine(url, **options)


if url := os.environ.get("TEST_DATABASE"):
    if os.environ.get("TEST_ASYNC"):
        Session = watch(async_sessionmaker(async_engine(url)))
    else:
        Session = watch(sessionmaker(sync_engine(url)))
        with Session() as warm_up:  # Real apps often query while they are imported.
            warm_up.connection()
