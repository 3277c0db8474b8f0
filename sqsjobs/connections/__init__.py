"""Queue back ends, chosen by the name or URL in `SQSJOBS_CONNECTION` or a job's `connection`.

Each back end is imported only when it is first used. Some need libraries that are slow to import
or are not installed.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from sqsjobs import settings
from sqsjobs._util.process_cache import once_per_configuration, once_per_process
from sqsjobs.connections.base import Connection
from sqsjobs.connections.urls import without_secrets
from sqsjobs.errors import ConfigurationError

ServerKind = Literal["database", "redis"]

# While a test fake is active, this replaces every connection except `sync`.
stand_in: Connection | None = None

_factories: dict[str, Callable[[], Connection]] = {}


def get(name: str | None = None) -> Connection:
    """Return the shared connection for a name or URL, and open it on first use.

    Args:
        name: One of `names()`, a database URL or a Redis URL. None means `SQSJOBS_CONNECTION`.

    Raises:
        ConfigurationError: There is no such back end, or its library is not installed.

    Example:
        connections.get("sqs").describe("default").visible
    """
    name = (name or settings.current().connection).strip()
    if stand_in and name.lower() != "sync":
        return stand_in
    if "://" in name:
        return _open_url(name)
    if name.lower() == "sqs":
        return _open_sqs()
    return _open_registered(name.lower())


def for_dispatch(name: str | None) -> Connection:
    """Return the connection that a job is sent on, given the one that it names, if any.

    Unlike `get`, this ignores `sqsjobs work CONNECTION`, so a job goes to the same place whether
    the producer or another job dispatches it.
    """
    return get(name or settings.default_connection())


def register(name: str, factory: Callable[[], Connection]) -> None:
    """Make a back end available by name, so that this package does not have to import it.

    Args:
        name: The name that users give as the connection, in any letter case.
        factory: Opens the connection. It is called once in each process, on first use.

    Example:
        connections.register("sync", open_sync_connection)
    """
    _factories[name.lower()] = factory


def names() -> list[str]:
    """Return the names that `get` accepts besides URLs."""
    return ["sqs", *_factories]


def server_kind(url: str) -> ServerKind:
    """Return the kind of back end that serves a URL, for a connection or for a store.

    Raises:
        ConfigurationError: No back end serves the URL's scheme.
    """
    scheme = re.split("[+:]", url.lower())[0]
    if scheme in ("redis", "rediss"):
        return "redis"
    if scheme in ("sqlite", "postgres", "postgresql"):
        return "database"
    raise ConfigurationError(
        f"There is no back end for {scheme}:// URLs. Use sqlite://, postgresql:// or redis://."
    )


@contextmanager
def importing_backend(url: str) -> Iterator[None]:
    """Enclose the import of a URL's back end, to say which extra to install if it fails."""
    try:
        yield
    except ImportError as error:
        extra = "postgres" if url.lower().startswith("postgres") else server_kind(url)
        raise ConfigurationError(f"{error}. Install sqsjobs with its [{extra}] extra.") from None


# This connection remembers queue URLs, which depend on the prefix and the endpoint.
@once_per_configuration
def _open_sqs() -> Connection:
    from sqsjobs.connections.sqs import SqsConnection

    return SqsConnection()


# These are kept when the settings change, so that the memory connection keeps its messages.
@once_per_process
def _open_registered(name: str) -> Connection:
    if name not in _factories:
        # The name is cut short because it may be a mistyped URL that holds a password.
        raise ConfigurationError(
            f"There is no connection {name[:12]!r}. "
            f"Use {', '.join(names())}, a database URL or a Redis URL."
        )
    return _factories[name]()


@once_per_process
def _open_url(url: str) -> Connection:
    connection = _open_server(url)
    connection.url_without_secrets = without_secrets(url)
    return connection


def _open_server(url: str) -> Connection:
    if server_kind(url) == "redis":
        with importing_backend(url):
            from sqsjobs.connections.redis import RedisConnection
        return RedisConnection(url)
    with importing_backend(url):
        from sqsjobs.connections.database import DatabaseConnection
    return DatabaseConnection(url)


def _open_memory() -> Connection:
    from sqsjobs.connections.memory import MemoryConnection

    return MemoryConnection()


def _open_null() -> Connection:
    from sqsjobs.connections.null import NullConnection

    return NullConnection()


register("memory", _open_memory)
register("null", _open_null)
