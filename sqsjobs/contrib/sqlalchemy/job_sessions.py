"""Looking after SQLAlchemy's sessions around each run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from inspect import iscoroutinefunction
from typing import Any

from sqlalchemy.orm import scoped_session

from sqsjobs.contrib.sqlalchemy import factories, sessions
from sqsjobs.contrib.sqlalchemy.factories import SessionFactory
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.inline import InlineConnection
from sqsjobs.core.extensions import Extension
from sqsjobs.errors import ConfigurationError


class RefSessions(ExitStack):
    """The sessions that `Ref` fields are loaded into. Each is opened when it is first needed.

    Args:
        prefers_async: Whether to use an async session where both kinds are watched.
    """

    def __init__(self, prefers_async: bool) -> None:
        super().__init__()
        self._prefers_async = prefers_async
        self._opened: dict[SessionFactory, Any] = {}

    def session_for(self, model: type) -> Any:
        """Return the model's session, or raise ConfigurationError if its database is not known."""
        factory = self._factory_for(model)
        if factory not in self._opened:
            self._opened[factory] = self.enter_context(factory.session())
        return self._opened[factory]

    def _factory_for(self, model: type) -> SessionFactory:
        for_model = [each for each in factories.watched.values() if issubclass(model, each.models)]
        preferred = [each for each in for_model if each.is_async == self._prefers_async]
        candidates = preferred or for_model
        if not candidates:
            raise ConfigurationError(
                f"Nothing says how to load a {model.__name__}. "
                "Call sqsjobs.contrib.sqlalchemy.watch(Session) in a module that the app imports."
            )
        if any(factory.engines != candidates[0].engines for factory in candidates):
            raise ConfigurationError(
                f"A {model.__name__} could be in more than one watched database. "
                "Give each watch() its models=Base, or unwatch() the others."
            )
        return candidates[0]


current_ref_sessions: ContextVar[RefSessions | None] = ContextVar(
    "sqsjobs.ref_sessions", default=None
)
"""Those of the job that is running in this context."""


class JobSessions(Extension):
    """Gives each run sessions for its `Ref` fields, and keeps it apart from other runs'."""

    def around_run(self, delivery: Delivery) -> AbstractContextManager[None]:
        return _sessions_for(delivery, "handle")

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[None]:
        return _sessions_for(delivery, "failed")


@contextmanager
def _sessions_for(delivery: Delivery, method: str) -> Iterator[None]:
    is_async = iscoroutinefunction(getattr(delivery.job_class, method))
    with ExitStack() as stack:
        # A job on the `sync` connection is part of its caller's work, and shares its sessions.
        if not isinstance(delivery.given_connection, InlineConnection):
            stack.enter_context(_isolated(close_scoped=delivery.given_connection is None))
        ref_sessions = stack.enter_context(RefSessions(prefers_async=is_async))
        token = current_ref_sessions.set(ref_sessions)
        stack.callback(current_ref_sessions.reset, token)
        yield


@contextmanager
def _isolated(close_scoped: bool) -> Iterator[None]:
    """Keep dispatches from waiting for a session that was used on the other side of this block.

    The job must not wait for a session from before it began. And what is sent after it, such as
    its chain's next step, must not wait for a session that the job has left open.

    Args:
        close_scoped: Whether to close the scoped sessions that the job has used. A worker does, or
            the thread's next job would inherit their transactions.
    """
    sessions.forget_used()
    try:
        yield
    finally:
        if close_scoped:
            for session in sessions.used_here():
                if isinstance(session.info.get(factories.TARGET_KEY), scoped_session):
                    session.close()
        sessions.forget_used()
