from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sqsjobs.contrib.sqlalchemy import outbox_table, watch

engine = create_async_engine("sqlite+aiosqlite:///hooks.sqlite3")
Session = watch(async_sessionmaker(engine, expire_on_commit=False))


class Base(DeclarativeBase):
    pass


class Event(Base):
    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]
    delivered: Mapped[bool] = mapped_column(default=False)


outbox_table(Base.metadata)  # Jobs are kept in this table until they have been sent.
