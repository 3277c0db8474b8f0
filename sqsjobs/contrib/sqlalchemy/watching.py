"""Telling sqsjobs about the app's sessions."""

from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from sqsjobs import events
from sqsjobs.contrib.outbox import relay
from sqsjobs.contrib.outbox.table import TABLE
from sqsjobs.contrib.sqlalchemy import feature, outbox, transactions
from sqsjobs.contrib.sqlalchemy.sources import Source, watched
from sqsjobs.errors import ConfigurationError
from sqsjobs.operations import resources

Target = TypeVar("Target")


def watch(target: Target, *, models: type | tuple[type, ...] = object) -> Target:
    """Watch the sessions of a sessionmaker, a scoped_session or an engine, sync or async.

    A dispatch then waits for their commit, and a `Ref` is reloaded through them. `provision`
    creates the outbox's table in their database, and workers send what is left behind in it.

    Args:
        target: What makes the sessions.
        models: With several databases, the base class of the models that are in this one.

    Returns:
        The target.

    Raises:
        ConfigurationError: The target is none of those things.

    Example:
        Session = watch(sessionmaker(engine))
    """
    factory = _factory(target)
    if factory is target or hasattr(target, "session_factory"):
        factory.configure(info={**(factory.kw.get("info") or {}), transactions.KEY: target})
    watched[target] = Source(factory, models)
    feature.register()
    relay.register(outbox.databases)
    resources.register(resources.Resource("table", TABLE, _needs_table, outbox.create_tables))
    return target


def unwatch(target: object) -> None:
    """Undo `watch`: for a test that makes an engine of its own."""
    watched.pop(target, None)


def _needs_table() -> bool:
    return relay.is_in_use() and bool(outbox.bound_databases())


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
