"""What SQLAlchemy adds to each job: waiting for the commit, and a session for its rows."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from inspect import iscoroutinefunction
from typing import Any

from sqsjobs.contrib.deferred import Deferred
from sqsjobs.contrib.refs import ending_if_missing
from sqsjobs.contrib.sqlalchemy import transactions
from sqsjobs.contrib.sqlalchemy.rows import JobSessions, job_sessions
from sqsjobs.core import extensions
from sqsjobs.core.dispatch import transactions as core_transactions
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.dispatch.transactions import TransactionSupport
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.inline import InlineConnection
from sqsjobs.core.extensions import Extension


class AfterCommit(Extension, TransactionSupport):
    async def transaction_thread(self) -> Callable[[Callable[[], Any]], Awaitable[Any]] | None:
        await transactions.before_awaited_dispatch()
        return None

    def defer(self, prepared: PreparedJob) -> bool:
        return transactions.hold(Deferred(prepared))

    def around_run(self, delivery: Delivery) -> AbstractContextManager[None]:
        return _sessions(delivery, "handle")

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[None]:
        return _sessions(delivery, "failed")


@contextmanager
def _sessions(delivery: Delivery, method: str) -> Iterator[None]:
    is_callers = isinstance(delivery.given_connection, InlineConnection)
    is_async = iscoroutinefunction(getattr(delivery.job_class, method))
    with (
        nullcontext() if is_callers else transactions.apart(tidy=not delivery.given_connection),
        JobSessions(is_async) as sessions,
        ending_if_missing(delivery),
    ):
        token = job_sessions.set(sessions)
        try:
            yield
        finally:
            job_sessions.reset(token)


def register() -> None:
    """Attach this integration to every dispatch and every run."""
    extensions.register("sqlalchemy", AfterCommit, lambda options: True)
    core_transactions.register("sqlalchemy", AfterCommit())
