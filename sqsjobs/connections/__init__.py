"""Queue back ends, by the name or URL in `SQSJOBS_CONNECTION` or a job's `connection`."""

import re
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from sqsjobs import settings
from sqsjobs.connections.base import Connection
from sqsjobs.errors import ConfigurationError
from sqsjobs.once import once_per_process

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
    # What is in memory outlives a change of settings; a client must not.
    return _named(name.lower(), settings.generation if name.lower() == "sqs" else 0)


def server_kind(url: str) -> str:
    """`database` or `redis`: the back end for this URL, and the extra that it needs."""
    scheme = re.split("[+:]", url.lower())[0]
    if scheme in ("redis", "rediss"):
        return "redis"
    if scheme in ("sqlite", "postgres", "postgresql"):
        return "database"
    raise ConfigurationError(
        f"There is no back end for {scheme}:// URLs. Use sqlite://, postgresql:// or redis://."
    )


def load_backend(path: str, extra: str) -> Callable[[str], Any]:
    try:
        backend: Callable[[str], Any] = resolve_name(path)
    except ImportError as error:
        raise ConfigurationError(f"{error}. Install sqsjobs with its [{extra}] extra.") from None
    return backend


@once_per_process
def _named(name: str, generation: int) -> Connection:
    if name not in BACKENDS:
        raise ConfigurationError(
            f"There is no connection {name[:12]!r}. "
            f"Use {', '.join(BACKENDS)}, a database URL or a Redis URL."
        )
    connection: Connection = resolve_name(BACKENDS[name])()
    return connection


@once_per_process
def _at_url(url: str) -> Connection:
    kind = server_kind(url)
    connection: Connection = load_backend(URL_BACKENDS[kind], kind)(url)
    return connection
