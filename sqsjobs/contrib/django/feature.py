"""What Django adds to each job: waiting for the commit, and sound database connections."""

import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.apps import apps
from django.conf import settings
from django.db import connections

from sqsjobs.contrib.deferred import Deferred
from sqsjobs.contrib.django import transactions
from sqsjobs.contrib.refs import ending_if_missing
from sqsjobs.core import extensions
from sqsjobs.core.dispatch import transactions as core_transactions
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.dispatch.transactions import TransactionSupport
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.extensions import Extension
from sqsjobs.errors import ConfigurationError


class Django(Extension, TransactionSupport):
    def __init__(self) -> None:
        self._thread = _Thread()

    async def transaction_thread(self) -> Callable[[Callable[[], Any]], Awaitable[Any]] | None:
        # Only a sync caller further up can have a transaction open.
        if getattr(AsyncToSync.executors, "current", None) and await sync_to_async(_in_atomic)():
            return lambda dispatch: sync_to_async(dispatch)()
        return None

    def defer(self, prepared: PreparedJob) -> bool:
        if not settings.configured:
            return False
        if apps.ready and "sqsjobs" not in apps.app_configs and hasattr(settings, "SQSJOBS"):
            raise ConfigurationError(
                "settings.SQSJOBS is not read until sqsjobs.contrib.django is in INSTALLED_APPS."
            )
        if prepared.session is not None:  # The caller has named a SQLAlchemy session to wait for.
            return False
        return transactions.hold(Deferred(prepared))

    @contextmanager
    def around_run(self, delivery: Delivery) -> Iterator[None]:
        with ending_if_missing(delivery), self._connections(delivery):
            yield

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[None]:
        return self.around_run(delivery)

    def _connections(self, delivery: Delivery) -> AbstractContextManager[None]:
        # A sync run and a test's fake use the caller's connections, and leave them be.
        if _in_atomic():
            return _lent_to_async_code()
        return nullcontext() if delivery.given_connection else self._tidied()

    @contextmanager
    def _tidied(self) -> Iterator[None]:
        SyncToAsync.thread_sensitive_context.set(self._thread.context)
        self._tidy()
        try:
            yield
        finally:
            self._tidy()

    def _tidy(self) -> None:
        _tidy_this_thread()
        if companion := SyncToAsync.context_to_thread_executor.get(self._thread.context):
            companion.submit(_tidy_this_thread).result()


class _Thread(threading.local):
    """Gives each thread that runs jobs a companion for their `sync_to_async` calls.

    Otherwise all async jobs would query on one thread, and close one another's connection.
    """

    def __init__(self) -> None:
        self.context = ThreadSensitiveContext()


@contextmanager
def _lent_to_async_code() -> Iterator[None]:
    """An async job queries from another thread, and must see this one's uncommitted rows."""
    lent, context = _opened(), ThreadSensitiveContext()

    def borrow() -> None:
        for connection in lent:
            connections[connection.alias] = connection

    with ExitStack() as undo:
        for connection in lent:
            connection.inc_thread_sharing()  # this thread only waits meanwhile
            undo.callback(connection.dec_thread_sharing)
        companion = undo.enter_context(ThreadPoolExecutor(1, initializer=borrow))
        SyncToAsync.context_to_thread_executor[context] = companion
        chosen = SyncToAsync.thread_sensitive_context
        undo.callback(chosen.reset, chosen.set(context))
        yield


def _opened() -> Sequence[Any]:
    return connections.all(initialized_only=True) if settings.configured else []


def _in_atomic() -> bool:
    return any(connection.in_atomic_block for connection in _opened())


def _tidy_this_thread() -> None:
    for connection in _opened():
        connection.queries_log.clear()
        connection.close_if_unusable_or_obsolete()
        # A connection that was dropped while the worker idled must not cost a job its only try.
        connection.health_check_enabled = True
        if connection.in_atomic_block:  # left open, it would swallow every later job's dispatches
            del connections[connection.alias]


def register() -> None:
    """Attach this integration to every dispatch and every run."""
    extensions.register("django", Django, lambda options: True)
    core_transactions.register("django", Django())
