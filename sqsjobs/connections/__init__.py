"""Queue back ends, by the name or URL in `SQSJOBS_CONNECTION` or a job's `connection`."""

import re
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from sqsjobs import settings
from sqsjobs.connections.base import Connection
from sqsjobs.connections.urls import without_secrets
from sqsjobs.errors import ConfigurationError
from sqsjobs.once import once_per_configuration, once_per_process

BACKENDS = {
    "sqs": "sqsjobs.connections.sqs:SqsConnection",
    "memory": "sqsjobs.connections.memory:MemoryConnection",
    "null": "sqsjobs.connections.null:NullConnection",
}
URL_BACKENDS = {
    "database": "sqsjobs.connections.database:DatabaseConnection",
    "redis": "sqsjobs.connections.redis:RedisConnection",
}

stand_in: Connection | None = None  # the test fake, in place of every connection but `sync`


def get(name: str | None = None) -> Connection:
    name = (name or settings.current().connection).strip()
    if stand_in and name.lower() != "sync":
        return stand_in
    if "://" in name:
        return _at_url(name)
    return _sqs() if name.lower() == "sqs" else _named(name.lower())


def for_dispatch(name: str | None) -> Connection:
    """Return the connection that a job is sent on, given the one that it names, if any.

    Unlike `get`, this ignores `sqsjobs work CONNECTION`, so a job goes to the same place whether
    the producer or another job dispatches it.
    """
    return get(name or settings.default_connection())


def _server_kind(url: str) -> str:
    """`database` or `redis`: the back end for this URL."""
    scheme = re.split("[+:]", url.lower())[0]
    if scheme in ("redis", "rediss"):
        return "redis"
    if scheme in ("sqlite", "postgres", "postgresql"):
        return "database"
    raise ConfigurationError(
        f"There is no back end for {scheme}:// URLs. Use sqlite://, postgresql:// or redis://."
    )


def open_backend(backends: Mapping[str, str], url: str) -> Any:
    kind = _server_kind(url)
    try:
        backend = resolve_name(backends[kind])
    except ImportError as error:
        extra = "postgres" if url.lower().startswith("postgres") else kind
        raise ConfigurationError(f"{error}. Install sqsjobs with its [{extra}] extra.") from None
    return backend(url)


@once_per_configuration
def _sqs() -> Connection:
    return _open("sqs")


@once_per_process  # what is in memory outlives a change of settings
def _named(name: str) -> Connection:
    return _open(name)


def _open(name: str) -> Connection:
    if name not in BACKENDS:
        raise ConfigurationError(
            f"There is no connection {name[:12]!r}. "
            f"Use {', '.join(BACKENDS)}, a database URL or a Redis URL."
        )
    connection: Connection = resolve_name(BACKENDS[name])()
    return connection


@once_per_process
def _at_url(url: str) -> Connection:
    connection: Connection = open_backend(URL_BACKENDS, url)
    connection.url_without_secrets = without_secrets(url)
    return connection
