"""The store, which holds the small records that workers share. Plain jobs do not need it.

`get` opens the back end that `SQSJOBS_STORE` names. `base.py` describes what a store does,
`keys.py` lists what is kept in it, and `records.py` gives those records types.
"""

from sqsjobs import connections, settings
from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import StoreMissing
from sqsjobs.stores.base import Store
from sqsjobs.stores.memory import MemoryStore

# While `testing.fake()` is active, its store is used in place of the configured one.
stand_in: Store | None = None


def location() -> str:
    """Return a table's name, a URL, `memory` or `none`.

    Unless it is set, the store is on the app's default connection. `sqsjobs work CONNECTION` does
    not move it, because the worker must see the batches and locks that the producer wrote.
    """
    current = settings.current()
    if current.store:
        word = current.store.lower()
        return word if word in ("none", "memory") else current.store
    # If the default connection has no server, a worker's processes still need a store to share.
    for connection in (settings.default_connection(), current.connection):
        if "://" in connection:
            return connection
        if connection.lower() == "sqs":
            return f"{current.prefix}sqsjobs"
    return "memory"


def get(needed_for: str) -> Store:
    """Return this process's store.

    Args:
        needed_for: What needs the store, such as "A batch". The error begins with these words.

    Raises:
        StoreMissing: If `SQSJOBS_STORE` is `none`.
    """
    if stand_in:
        return stand_in
    where = location()
    if where == "none":
        raise StoreMissing(
            f"{needed_for} needs the store, and SQSJOBS_STORE is none. "
            "Unset that and run: sqsjobs provision"
        )
    return _open(where)


@once_per_process
def _open(where: str) -> Store:
    if where == "memory":
        return MemoryStore()
    if "://" in where:
        return _open_url(where)
    from sqsjobs.stores.dynamodb import DynamoDbStore

    return DynamoDbStore(where)


def _open_url(url: str) -> Store:
    if connections.server_kind(url) == "redis":
        with connections.importing_backend(url):
            from sqsjobs.stores.redis import RedisStore
        return RedisStore(url)
    with connections.importing_backend(url):
        from sqsjobs.stores.database import DatabaseStore
    return DatabaseStore(url)
