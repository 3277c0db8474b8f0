"""Looking after Django's database connections around each run.

Django keeps a connection for each thread. A `def` job queries on the thread that runs it. An
`async def` job queries on a second thread, called its query thread here, through `sync_to_async`.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from asgiref.sync import ThreadSensitiveContext
from django import db
from django.conf import settings

from sqsjobs.contrib.django import asgiref_internals, django_internals
from sqsjobs.contrib.django.transactions import in_any_atomic_block, open_connections
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.extensions import Extension


class _QueryThread(threading.local):
    """Gives each thread that runs jobs a query thread of its own.

    By default asgiref has one for the whole process, where async jobs would wait for one another
    and close one another's connection.
    """

    def __init__(self) -> None:
        self.context = ThreadSensitiveContext()


class JobConnections(Extension):
    """Closes broken and old connections around a job, as Django does around a request."""

    def __init__(self) -> None:
        self._query_thread = _QueryThread()

    def around_run(self, delivery: Delivery) -> AbstractContextManager[None]:
        # Under `dispatch_sync` or the test fake, the connections are the caller's, and stay open.
        if in_any_atomic_block():
            return _sharing_the_callers_transaction()
        if delivery.given_connection:
            return nullcontext()
        return self._cleaning_up_before_and_after()

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[None]:
        return self.around_run(delivery)

    @contextmanager
    def _cleaning_up_before_and_after(self) -> Iterator[None]:
        # This is not undone, so that async listeners for this delivery use the same thread.
        asgiref_internals.set_context(self._query_thread.context)
        self._clean_up_both_threads()
        try:
            yield
        finally:
            self._clean_up_both_threads()

    def _clean_up_both_threads(self) -> None:
        _clean_up_this_thread()
        query_thread = asgiref_internals.executor_of(self._query_thread.context)
        if query_thread is not None:
            query_thread.submit(_clean_up_this_thread).result()


@contextmanager
def _sharing_the_callers_transaction() -> Iterator[None]:
    """Give an async job's query thread this thread's connections, to see its uncommitted rows."""
    shared = open_connections()

    def use_shared_connections() -> None:
        for connection in shared:
            db.connections[connection.alias] = connection

    with ExitStack() as stack:
        # Sharing is safe, because this thread only waits while the job's coroutine runs.
        for connection in shared:
            stack.enter_context(django_internals.shared_between_threads(connection))
        executor = stack.enter_context(ThreadPoolExecutor(1, initializer=use_shared_connections))
        stack.enter_context(asgiref_internals.using_executor(executor))
        yield


def _clean_up_this_thread() -> None:
    if not settings.configured:
        return
    db.reset_queries()
    db.close_old_connections()
    for connection in open_connections():
        # A connection that was dropped while the worker was idle must not cost a job its only try.
        django_internals.check_health_before_next_query(connection)
        if django_internals.in_atomic_block(connection):
            # A job has left a block open. Later jobs' dispatches would wait for it for ever.
            del db.connections[connection.alias]
