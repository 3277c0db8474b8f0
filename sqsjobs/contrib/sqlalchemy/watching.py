"""Telling sqsjobs about the app's sessions."""

from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from sqsjobs import events
from sqsjobs.contrib import outbox
from sqsjobs.contrib.sqlalchemy import transactions
from sqsjobs.contrib.sqlalchemy.outbox import SessionOutbox
from sqsjobs.contrib.sqlalchemy.sources import Source, watched
from sqsjobs.errors import ConfigurationError

Target = TypeVar("Target")


def watch(target: Target, *, models: type | tuple[type, ...] = object) -> Target:
    """Watch the sessions of a sessionmaker, a scoped_session or an engine, sync or async.

    A dispatch then waits for their commit, and a `Ref` is reloaded through them. With several
    databases, `models` names the base class of those that are in this one.
    """
    factory = _factory(target)
    if factory is target or hasattr(target, "session_factory"):
        factory.configure(info={**(factory.kw.get("info") or {}), transactions.KEY: target})
    watched[target] = source = Source(factory, models)
    outbox.known[target] = SessionOutbox(source)
    return target


def unwatch(target: object) -> None:
    """Undo `watch`: for a test that makes an engine of its own."""
    watched.pop(target, None)
    outbox.known.pop(target, None)


def _factory(target: Any) -> Any:
    if isinstance(target, sa.Engine):
        return sessionmaker(target)
    if hasattr(target, "sync_engine"):
        from sqlalchemy.ext.asyncio import async_sessionmaker

        return async_sessionmaker(target, expire_on_commit=False)
    factory = getattr(target, "session_factory", target)
    if not hasattr(factory, "class_"):
        raise ConfigurationError(
            f"watch() takes a sessionmaker, a scoped_session or an engine, "
            f"not a {type(target).__name__}."
        )
    return factory


@events.on(events.ProcessStarted)
def _leave_the_parents_connections(event: events.ProcessStarted) -> None:
    for source in watched.values():
        for engine in source.engines:
            engine.dispose(close=False)
