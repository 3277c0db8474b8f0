"""Store back ends, by `SQSJOBS_STORE`. Plain jobs never come here."""

from typing import cast

from sqsjobs import connections, settings
from sqsjobs.errors import StoreMissing
from sqsjobs.once import once_per_process
from sqsjobs.stores.base import Store
from sqsjobs.stores.memory import MemoryStore

URL_BACKENDS = {
    "database": "sqsjobs.stores.database:DatabaseStore",
    "redis": "sqsjobs.stores.redis:RedisStore",
}

stand_in: Store | None = None  # the test fake's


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
    """The store. `needed_for` begins the error when there is none: "A batch", say."""
    if stand_in:
        return stand_in
    if (where := location()) == "none":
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
        return cast(Store, connections.open_backend(URL_BACKENDS, where))
    from sqsjobs.stores.dynamodb import DynamoDbStore

    return DynamoDbStore(where)
