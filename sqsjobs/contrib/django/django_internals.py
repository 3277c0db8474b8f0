"""Every use of Django's undocumented attributes. `check` runs at start-up.

The public `on_commit` is not enough for us. A callback that raises drops all later ones, which
would lose jobs, and nothing public says whether a transaction is open without connecting.

The model attributes `_meta`, `_state` and `_base_manager` are documented, so they are not here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.backends.dummy.base import DatabaseWrapper as DummyConnection

from sqsjobs.contrib.compatibility import require_attributes, unsupported_version

Connection = Any  # Django's type stubs leave out several of the attributes that are used here.

_CONNECTION_ATTRIBUTES = (
    "atomic_blocks",
    "autocommit",
    "commit_on_exit",
    "connection",
    "dec_thread_sharing",
    "features.has_select_for_update_skip_locked",
    "health_check_enabled",
    "in_atomic_block",
    "inc_thread_sharing",
    "introspection.table_names",
    "run_and_clear_commit_hooks",
    "run_on_commit",
    "savepoint_commit",
    "savepoint_ids",
)


def check() -> None:
    """Raise ConfigurationError if the installed Django lacks something that this module uses."""
    connection = DummyConnection({}, "sqsjobs")
    require_attributes("Django", connection, _CONNECTION_ATTRIBUTES)
    require_attributes("Django", transaction.atomic(), ["_from_testcase"])
    connection.in_atomic_block = True
    connection.on_commit(check)
    try:
        is_found = commit_callbacks(connection) == [check]
    except (TypeError, ValueError):
        is_found = False
    if not is_found:
        raise unsupported_version("Django", "it keeps on_commit callbacks in another form")


def check_task_result(library: str, result_class: type) -> None:
    """Raise ConfigurationError if `set_return_value` would not work on this `TaskResult` class."""
    require_attributes(library, result_class, ["_return_value"])


def in_atomic_block(connection: Connection) -> bool:
    """Say whether an `atomic` block is open on this connection."""
    return bool(connection.in_atomic_block)


def will_commit_on_exit(connection: Connection) -> bool:
    """Say whether an `atomic` block is open that commits, which it does only under autocommit."""
    return bool(connection.in_atomic_block and connection.commit_on_exit)


def autocommit_is_off(connection: Connection) -> bool:
    """Say whether autocommit is off. Unlike `get_autocommit`, this does not connect."""
    return connection.connection is not None and not connection.autocommit


def only_test_case_blocks_are_open(connection: Connection) -> bool:
    """Say whether a `TestCase` has opened blocks, and the app has no savepoint inside them."""
    test_case_blocks = sum(block._from_testcase for block in connection.atomic_blocks)
    if not test_case_blocks:
        return False
    # Every block but the outermost has an entry, which is None if it made no savepoint.
    app_savepoints = connection.savepoint_ids[test_case_blocks - 1 :]
    return not any(app_savepoints)


def commit_callbacks(connection: Connection) -> list[Callable[[], object]]:
    """Return the `on_commit` callbacks that are waiting, without those that were rolled back."""
    return [callback for _, callback, _ in connection.run_on_commit]


def intercept_commits(
    connection: Connection,
    after_commit: Callable[[Connection, Callable[[], None]], None],
    after_savepoint: Callable[[Connection], None],
) -> None:
    """Have two functions called on this connection from now on. A second call does nothing.

    Args:
        connection: The connection. No other is affected.
        after_commit: Called after each commit, with a function that runs the `on_commit` callbacks.
        after_savepoint: Called after each savepoint is released.
    """
    if "run_and_clear_commit_hooks" in vars(connection):
        return
    run_callbacks = connection.run_and_clear_commit_hooks
    release_savepoint = connection.savepoint_commit

    def savepoint_commit(sid: str) -> None:
        release_savepoint(sid)
        after_savepoint(connection)

    connection.run_and_clear_commit_hooks = lambda: after_commit(connection, run_callbacks)
    connection.savepoint_commit = savepoint_commit


def check_health_before_next_query(connection: Connection) -> None:
    """Do as `CONN_HEALTH_CHECKS` does, whatever the app has set it to."""
    connection.health_check_enabled = True


@contextmanager
def shared_between_threads(connection: Connection) -> Iterator[None]:
    """Let other threads use this connection while the block lasts."""
    connection.inc_thread_sharing()
    try:
        yield
    finally:
        connection.dec_thread_sharing()


def table_names(connection: Connection) -> list[str]:
    """Return the names of the database's tables."""
    return list(connection.introspection.table_names())


def can_skip_locked_rows(connection: Connection) -> bool:
    """Say whether the database supports `select_for_update(skip_locked=True)`."""
    return bool(connection.features.has_select_for_update_skip_locked)


def close_pool(connection: Connection) -> None:
    """Close the connection's pool. Only some back ends have one."""
    if hasattr(connection, "close_pool"):
        connection.close_pool()


def set_return_value(task_result: object, value: object) -> None:
    """Give a frozen `TaskResult` its return value, as Django's own back ends do."""
    object.__setattr__(task_result, "_return_value", value)
