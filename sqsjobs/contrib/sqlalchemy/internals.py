"""Every use of SQLAlchemy's undocumented attributes. `check` runs at start-up.

An async session runs plain SQLAlchemy code in a greenlet, on the event loop's thread, and calls our
listeners there. SQLAlchemy has no public way for a listener to learn that, or to await something.
Nor has it one to read a sessionmaker's settings or a statement's FOR UPDATE clause.
"""

from collections.abc import Awaitable, Mapping
from importlib.util import find_spec
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session, sessionmaker

from sqsjobs.contrib.compatibility import require_attributes

T = TypeVar("T")

_HAS_GREENLET = find_spec("greenlet") is not None  # An app without async sessions need not have it.


def check() -> None:
    """Raise ConfigurationError if the installed SQLAlchemy lacks something that is used here."""
    functions = ["util.concurrency.in_greenlet", "util.await_only"] if _HAS_GREENLET else []
    require_attributes("SQLAlchemy", sa, [*functions, "sql.selectable.ForUpdateArg"])
    require_attributes("SQLAlchemy", sa.sql.selectable.ForUpdateArg(), ["read"])
    require_attributes("SQLAlchemy", sessionmaker(), ["kw", "class_"])
    require_attributes("SQLAlchemy", Session(), ["join_transaction_mode"])
    require_attributes("SQLAlchemy", sa.exc.StatementError("", "", None, None), ["hide_parameters"])


def in_async_call() -> bool:
    """Say whether this code runs inside an async session's call, where it may use that session."""
    return _HAS_GREENLET and sa.util.concurrency.in_greenlet()


def wait_in_async_call(awaitable: Awaitable[T]) -> T:
    """Await something from plain code. This works only where `in_async_call()` is true."""
    return sa.util.await_only(awaitable)


def session_class(maker: Any) -> type | None:
    """Return the class that a sessionmaker makes, or None if this is not a sessionmaker."""
    return getattr(maker, "class_", None)


def session_arguments(maker: Any) -> Mapping[str, Any]:
    """Return the arguments that a sessionmaker passes to each session."""
    arguments: Mapping[str, Any] = maker.kw
    return arguments


def commits_outer_transaction(session: Session) -> bool:
    """Say whether the session's commit also commits a transaction that its connection began."""
    return session.join_transaction_mode == "control_fully"


def is_exclusive_row_lock(clause: object) -> bool:
    """Say whether this part of a statement is FOR UPDATE, as opposed to FOR SHARE or any other."""
    return isinstance(clause, sa.sql.selectable.ForUpdateArg) and not clause.read


def hide_parameters(error: sa.exc.StatementError) -> None:
    """Keep the statement's parameters out of the error's text."""
    error.hide_parameters = True
