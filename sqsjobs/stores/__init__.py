"""Store back ends, by `SQSJOBS_STORE`. Plain jobs never come here."""

from sqsjobs import connections, settings
from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import StoreMissing
from sqsjobs.stores.base import Store
from sqsjobs.stores.memory import MemoryStore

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
