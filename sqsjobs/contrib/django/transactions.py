"""Holding a dispatch until Django's transaction commits.

`on_commit` keeps the list, and prunes it at each rollback. But one callback that raises would lose
all later ones, so the jobs are sent together after the callbacks, whatever those do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.db import connections

from sqsjobs.contrib.deferred import Deferred, release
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
    if deferred.is_for_outbox:
        if not apps.is_installed("sqsjobs.contrib.django"):
            raise ConfigurationError("The outbox needs sqsjobs.contrib.django in INSTALLED_APPS.")
        from sqsjobs.contrib.django import outbox

        outbox.write(deferred.prepared, aliases)
        return True
    for connection in waited_for:
        _hook(connection)
        connection.on_commit(_Held(deferred, aliases, connection.alias))
    return True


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

    def held() -> list[_Held]:
        return [call for _, call, _ in connection.run_on_commit if isinstance(call, _Held)]

    def after_commit() -> None:
        freed = [each.deferred for each in held() if each.free()]
        try:
            run_callbacks()
        finally:
            release(freed)

    def after_savepoint(id: str) -> None:
        release_savepoint(id)
        if _is_only_a_test(connection):
            release([each.deferred for each in held() if not each.deferred.is_real and each.free()])

    connection.run_and_clear_commit_hooks = after_commit
    connection.savepoint_commit = after_savepoint
