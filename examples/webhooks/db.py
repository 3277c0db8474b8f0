import os

from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sqsjobs.contrib.sqlalchemy import outbox_table, watch

URL = os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///webhooks.sqlite3")

engine = create_async_engine(URL, pool_size=20)  # as many as a worker's --concurrency
Session = watch(async_sessionmaker(engine, expire_on_commit=False))


class Base(DeclarativeBase):
    pass


class Tenant(Base):
    __tablename__ = "tenants"

    name: Mapped[str] = mapped_column(primary_key=True)
    url: Mapped[str]
    secret: Mapped[str]
    plan: Mapped[str]
    paused: Mapped[bool]


outbox_table(Base.metadata)
