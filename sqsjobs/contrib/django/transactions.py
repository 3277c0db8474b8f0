"""Holding a dispatch until Django's transaction commits.

`on_commit` keeps the list, and prunes it at each rollback. But one callback that raises would lose
all later ones, so the jobs are sent together after the callbacks, whatever those do.

A job waits for every database that has a transaction open. Its row in the outbox must not outlive
a rollback in any of them, so the row is written when only one of them is left to commit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.db import connections

from sqsjobs.contrib.deferred import Deferred, release
from sqsjobs.contrib.outbox.table import MissingTable
from sqsjobs.errors import ConfigurationError


@dataclass
class _Held:
    """A dispatch, in one database's callbacks."""

    deferred: Deferred
    uncommitted: set[str]  # shared by all the databases that it waits for
    alias: str

    def __call__(self) -> None:
        if self.free():  # only under a test's captureOnCommitCallbacks is it not yet free
            release([self.deferred])

    def free(self) -> bool:
        """Note this database's commit. True, and only once, if no other is awaited."""
        was_last = self.uncommitted == {self.alias}
        self.uncommitted.discard(self.alias)
        return was_last


def hold(deferred: Deferred) -> bool:
    """False if there is no transaction to wait for."""
    opened = connections.all(initialized_only=True)
    if not (waited_for := [each for each in opened if _in_transaction(each, deferred.is_real)]):
        return False
    deferred.accept()
    aliases = {connection.alias for connection in waited_for}
    if deferred.columns is not None:
        _require_table(aliases)
    if len(waited_for) == 1:
        _write_row(deferred, waited_for[0].alias)
    for connection in waited_for:
        _hook(connection)
        connection.on_commit(_Held(deferred, aliases, connection.alias))
    return True


def _require_table(aliases: set[str]) -> None:
    """Raise if the table belongs in some of these databases, and is in none of them."""
    if not apps.is_installed("sqsjobs.contrib.django"):
        raise MissingTable("Add sqsjobs.contrib.django to INSTALLED_APPS, and migrate.")
    from sqsjobs.contrib.django.outbox import DjangoOutbox

    outboxes = [DjangoOutbox(alias) for alias in sorted(aliases)]
    allowed = [outbox for outbox in outboxes if outbox.is_allowed()]
    if allowed and not any(outbox.has_table() for outbox in allowed):
        raise allowed[0].missing_table()


def _write_row(deferred: Deferred, alias: str) -> None:
    """Write the job's row. In a database that keeps no outbox, the job waits in memory alone."""
    if deferred.columns is None:
        return
    from sqsjobs.contrib.django.outbox import DjangoOutbox

    outbox = DjangoOutbox(alias)
    if outbox.is_allowed() and outbox.has_table():
        outbox.write(deferred)


def _write_rows_in_last_database(committed: list[_Held]) -> None:
    """After one database's commit, write the rows of the jobs that now wait for only one more."""
    for connection in connections.all(initialized_only=True):
        candidates = [each for each in committed if each.uncommitted == {connection.alias}]
        if not candidates or not connection.in_atomic_block or connection.get_rollback():
            continue
        # A job is no longer among the callbacks there if its savepoint has been rolled back.
        still_waiting = {id(each.deferred) for each in _held_by(connection)}
        for each in candidates:
            if id(each.deferred) in still_waiting:
                _write_row(each.deferred, connection.alias)


def _held_by(connection: Any) -> list[_Held]:
    return [call for _, call, _ in connection.run_on_commit if isinstance(call, _Held)]


def _in_transaction(connection: Any, is_real: bool) -> bool:
    if not connection.in_atomic_block or not connection.commit_on_exit:
        if connection.connection is not None and not connection.autocommit and is_real:
            raise ConfigurationError(
                f"Autocommit is off for the database {connection.alias!r}, so Django cannot tell "
                "when it commits. Turn it on and use atomic(), or pass after_commit=False."
            )
        return False
    return is_real or not _is_only_a_test(connection)


def _is_only_a_test(connection: Any) -> bool:
    """A TestCase's own blocks never commit. Within them, the app's outermost savepoint does."""
    tests = sum(block._from_testcase for block in connection.atomic_blocks)
    return bool(tests) and not any(connection.savepoint_ids[tests - 1 :])


def _hook(connection: Any) -> None:
    if "run_and_clear_commit_hooks" in vars(connection):
        return
    run_callbacks: Callable[[], None] = connection.run_and_clear_commit_hooks
    release_savepoint: Callable[[str], None] = connection.savepoint_commit

    def after_commit() -> None:
        committed = _held_by(connection)
        freed = [each.deferred for each in committed if each.free()]
        try:
            _write_rows_in_last_database(committed)
            run_callbacks()
        finally:
            release(freed)

    def after_savepoint(id: str) -> None:
        release_savepoint(id)
        if _is_only_a_test(connection):
            faked = [each for each in _held_by(connection) if not each.deferred.is_real]
            release([each.deferred for each in faked if each.free()])

    connection.run_and_clear_commit_hooks = after_commit
    connection.savepoint_commit = after_savepoint
