"""What SQLAlchemy adds to each job: waiting for the commit, and a session for its rows."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from inspect import iscoroutinefunction
from typing import Any

from sqsjobs.contrib.deferred import Deferred
from sqsjobs.contrib.refs import ending_if_missing
from sqsjobs.contrib.sqlalchemy import transactions
from sqsjobs.contrib.sqlalchemy.rows import JobSessions, job_sessions
from sqsjobs.core.dispatch.send import PreparedJob
from sqsjobs.core.execute.decode import Delivery
from sqsjobs.core.execute.inline import InlineConnection
from sqsjobs.core.extensions import Extension


class AfterCommit(Extension):
    async def bridge(self) -> Callable[[Callable[[], Any]], Awaitable[Any]] | None:
        await transactions.before_awaited_dispatch()
        return None

    def defer(self, prepared: PreparedJob, send: Callable[[], object]) -> bool:
        return prepared.after_commit and transactions.hold(Deferred(prepared, send))

    def around_run(self, delivery: Delivery) -> AbstractContextManager[None]:
        return _sessions(delivery, "handle")

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[None]:
        return _sessions(delivery, "failed")


@contextmanager
def _sessions(delivery: Delivery, method: str) -> Iterator[None]:
    is_callers = isinstance(delivery.source, InlineConnection)
    is_async = iscoroutinefunction(getattr(delivery.cls, method))
    with (
        nullcontext() if is_callers else transactions.apart(tidy=not delivery.source),
        JobSessions(is_async) as sessions,
        ending_if_missing(delivery),
    ):
        token = job_sessions.set(sessions)
        try:
            yield
        finally:
            job_sessions.reset(token)
