"""Store back ends, by `SQSJOBS_STORE`. Plain jobs never come here."""

from typing import cast

from sqsjobs import connections, settings
from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import StoreMissing
from sqsjobs.stores.base import Store
from sqsjobs.stores.memory import MemoryStore

URL_BACKENDS = {
    "database": "sqsjobs.stores.database:DatabaseStore",
    "redis": "sqsjobs.stores.redis:RedisStore",
}

stand_in: Store | None = None  # the test fake's


def location() -> str:
    """A table's name, a URL, `memory` or `none`. Unless set, it lives beside the queues."""
    current = settings.current()
    if current.store:
        word = current.store.lower()
        return word if word in ("none", "memory") else current.store
    if "://" in current.connection:
        return current.connection
    return f"{current.prefix}sqsjobs" if current.connection.lower() == "sqs" else "memory"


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
