"""Holding a dispatch until Django's transaction commits.

A deferred job is put among the connection's `on_commit` callbacks, because Django removes those
when their transaction or savepoint rolls back. But a callback that raises would stop all later
ones. So after a commit we take the jobs from that list ourselves, let the app's callbacks run, and
then send the jobs together, whatever the callbacks did.

A job waits for every database that has a transaction open. Its row in the outbox must not outlive
a rollback in any of them, so the row is written when only one of them is left to commit. At
dispatch we cannot tell which that will be, so each of them must have the outbox's table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.db import connections, transaction

from sqsjobs.contrib.deferred import DeferredJob, send_after_commit
from sqsjobs.contrib.django import asgiref_internals, django_internals
from sqsjobs.contrib.django.apps import SqsJobsConfig
from sqsjobs.contrib.django.django_internals import Connection
from sqsjobs.contrib.outbox.table import MissingTable
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.core.dispatch.transactions import RunInThread, TransactionSupport
from sqsjobs.errors import ConfigurationError

if TYPE_CHECKING:
    from sqsjobs.contrib.django.outbox import DjangoOutbox


class DjangoTransactions(TransactionSupport):
    """Makes a dispatch inside `atomic` wait for the commit."""

    def defer(self, prepared: PreparedJob) -> bool:
        if not settings.configured:
            return False
        if apps.ready and not _app_is_installed() and hasattr(settings, "SQSJOBS"):
            raise ConfigurationError(
                "settings.SQSJOBS is not read until sqsjobs.contrib.django is in INSTALLED_APPS."
            )
        if prepared.session is not None:  # The caller has named a SQLAlchemy session to wait for.
            return False

        job = DeferredJob(prepared)
        waited_for = [each for each in open_connections() if _must_wait_for(each, job)]
        if not waited_for:
            return False
        aliases = {connection.alias for connection in waited_for}
        job.prepare_row()
        if job.needs_row:
            for alias in sorted(aliases):
                _outbox(alias).require_table()
            if len(waited_for) == 1:
                _outbox(waited_for[0].alias).write(job)
        for connection in waited_for:
            django_internals.intercept_commits(connection, _after_commit, _after_savepoint)
            transaction.on_commit(_JobCallback(job, connection.alias, aliases), connection.alias)
        return True

    async def transaction_thread(self) -> RunInThread | None:
        # Only plain code further up the stack can have a transaction open.
        if asgiref_internals.has_sync_caller() and await sync_to_async(in_any_atomic_block)():
            return lambda dispatch: sync_to_async(dispatch)()
        return None


def open_connections() -> Sequence[Connection]:
    """Return the connections that this thread has used."""
    return connections.all(initialized_only=True) if settings.configured else []


def in_any_atomic_block() -> bool:
    """Say whether this thread is inside `atomic`, for any database."""
    return any(django_internals.in_atomic_block(connection) for connection in open_connections())


@dataclass
class _JobCallback:
    """A deferred job's entry among one database's `on_commit` callbacks."""

    job: DeferredJob
    alias: str
    # The databases that have yet to commit. All of a job's callbacks share this one set.
    uncommitted: set[str]

    def __call__(self) -> None:
        # After a real commit, `_after_commit` has taken the job already. This sends it only when a
        # test calls the callbacks itself, with `captureOnCommitCallbacks`.
        if self.record_commit():
            send_after_commit([self.job])

    def record_commit(self) -> bool:
        """Note this database's commit. Return True, once only, if no other is left to commit."""
        was_last = self.uncommitted == {self.alias}
        self.uncommitted.discard(self.alias)
        return was_last


def _must_wait_for(connection: Connection, job: DeferredJob) -> bool:
    if django_internals.will_commit_on_exit(connection):
        # A TestCase's own blocks never commit, so a job for the test fake does not wait for them.
        return job.is_for_worker or not django_internals.only_test_case_blocks_are_open(connection)
    if job.is_for_worker and django_internals.autocommit_is_off(connection):
        raise ConfigurationError(
            f"Autocommit is off for the database {connection.alias!r}, so Django cannot tell "
            "when it commits. Turn it on and use atomic(), or pass after_commit=False."
        )
    return False


def _after_commit(connection: Connection, run_callbacks: Callable[[], None]) -> None:
    committed = _job_callbacks(connection)
    ready = [callback.job for callback in committed if callback.record_commit()]
    try:
        _write_rows_in_last_database(committed)
        run_callbacks()
    finally:
        send_after_commit(ready)


def _after_savepoint(connection: Connection) -> None:
    """Inside a TestCase, treat the end of the app's outermost block as the commit, for the fake."""
    if django_internals.only_test_case_blocks_are_open(connection):
        for_fake = [each for each in _job_callbacks(connection) if not each.job.is_for_worker]
        send_after_commit([callback.job for callback in for_fake if callback.record_commit()])


def _write_rows_in_last_database(committed: list[_JobCallback]) -> None:
    """After one database's commit, write the rows of the jobs that now wait for only one more."""
    for connection in open_connections():
        alias = connection.alias
        jobs = [
            each.job for each in committed if each.job.needs_row and each.uncommitted == {alias}
        ]
        if not jobs or not django_internals.in_atomic_block(connection):
            continue
        if transaction.get_rollback(alias):
            continue
        # A job is no longer among the callbacks there if its savepoint has been rolled back.
        still_waiting = {callback.job for callback in _job_callbacks(connection)}
        for job in jobs:
            if job in still_waiting:
                _outbox(alias).write(job)


def _job_callbacks(connection: Connection) -> list[_JobCallback]:
    callbacks = django_internals.commit_callbacks(connection)
    return [callback for callback in callbacks if isinstance(callback, _JobCallback)]


def _app_is_installed() -> bool:
    return apps.is_installed(SqsJobsConfig.name)


def _outbox(alias: str) -> "DjangoOutbox":
    if not _app_is_installed():
        raise MissingTable("Add sqsjobs.contrib.django to INSTALLED_APPS, and migrate.")
    # This imports our model, which Django allows only if the app is installed.
    from sqsjobs.contrib.django.outbox import DjangoOutbox

    return DjangoOutbox(alias)
