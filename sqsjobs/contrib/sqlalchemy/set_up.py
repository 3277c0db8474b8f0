"""`watch`, which attaches the SQLAlchemy integration to the core."""

from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from sqsjobs import events
from sqsjobs.contrib import model_loading
from sqsjobs.contrib.outbox import relay
from sqsjobs.contrib.outbox.table import TABLE
from sqsjobs.contrib.sqlalchemy import internals, listeners, outbox
from sqsjobs.contrib.sqlalchemy.factories import TARGET_KEY, SessionFactory, watched
from sqsjobs.contrib.sqlalchemy.job_sessions import JobSessions
from sqsjobs.contrib.sqlalchemy.transactions import SqlAlchemyTransactions
from sqsjobs.core import extensions
from sqsjobs.core.dispatch import transactions
from sqsjobs.errors import ConfigurationError
from sqsjobs.operations import resources

Target = TypeVar("Target")


def watch(target: Target, *, models: type | tuple[type, ...] = object) -> Target:
    """Watch the sessions of a sessionmaker, a scoped session or an engine, sync or async.

    A dispatch then waits for their commit, and a `Ref` is loaded through them. `sqsjobs provision`
    creates the outbox's table in their database, and workers send what is left behind in it. Call
    this in a module that both the web app and the jobs import.

    Args:
        target: What makes the sessions. An engine covers every `Session(engine)`.
        models: With several databases, the base class of the models that are in this one.

    Returns:
        The target.

    Raises:
        ConfigurationError: The target is none of those things, or the installed release of
            SQLAlchemy is not one that we can use.

    Example:
        Session = watch(sessionmaker(engine))
    """
    _attach_to_core()
    maker = _sessionmaker_for(target)
    if not _is_engine(target):
        info = internals.session_arguments(maker).get("info") or {}
        maker.configure(info={**info, TARGET_KEY: target})
    watched[target] = SessionFactory(maker, models)
    relay.register(outbox.databases)
    resources.register(resources.Resource("table", TABLE, _needs_table, outbox.create_tables))
    return target


def unwatch(target: object) -> None:
    """Undo `watch`. This is for a test that makes an engine of its own.

    Args:
        target: What was passed to `watch`. Anything else is ignored.

    Example:
        unwatch(Session)
    """
    watched.pop(target, None)


@cache
def _attach_to_core() -> None:
    internals.check()
    listeners.install()
    transactions.register("sqlalchemy", SqlAlchemyTransactions())
    extensions.register("sqlalchemy", JobSessions, lambda options: True)
    model_loading.register()
    events.on(events.ProcessStarted)(_forget_inherited_connections)


def _needs_table() -> bool:
    return relay.is_in_use() and bool(outbox.bound_databases())


def _is_engine(target: object) -> bool:
    # Naming `AsyncEngine` would need greenlet, which the app may not have installed.
    return isinstance(target, sa.Engine) or hasattr(target, "sync_engine")


def _sessionmaker_for(target: Any) -> Any:
    if isinstance(target, sa.Engine):
        return sessionmaker(target)
    if _is_engine(target):
        from sqlalchemy.ext.asyncio import async_sessionmaker

        return async_sessionmaker(target, expire_on_commit=False)
    maker = getattr(target, "session_factory", target)
    if internals.session_class(maker) is None:
        raise ConfigurationError(
            f"watch() takes a sessionmaker, a scoped_session or an engine, "
            f"not a {type(target).__name__}."
        )
    return maker


def _forget_inherited_connections(event: events.ProcessStarted) -> None:
    """A job process may be a fork, and must neither use nor close its parent's connections."""
    for factory in watched.values():
        for engine in factory.engines:
            engine.dispose(close=False)
