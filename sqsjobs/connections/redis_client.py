"""One pool for each Redis URL, shared by the connection and the store, raising our errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions

from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import AccessDenied, ConfigurationError, ServiceError, Unavailable

_PASSING = (  # a failover shows as a replica that refuses writes
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
)


class Server:
    def __init__(self, url: str) -> None:
        scheme, _, address = url.partition("://")
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.fragment:  # errors would show a password as the host
                raise ValueError
            self._pool = redis.BlockingConnectionPool.from_url(
                f"{scheme.lower()}://{address}",
                decode_responses=True,
                socket_timeout=15,
                socket_connect_timeout=10,
            )
        except ValueError:
            raise ConfigurationError(
                "The Redis URL cannot be read. Write it like redis://:password@host:6379/0, "
                "with any / ? or # in the password percent-encoded."
            ) from None
        self._client = redis.Redis(connection_pool=self._pool)
        self._script = cache(self._client.register_script)

    @contextmanager
    def client(self) -> Iterator[Any]:
        try:
            yield self._client
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            raise AccessDenied(f"Redis refused: {_reason(error)}") from None
        except _PASSING as error:
            if isinstance(error, exceptions.ReadOnlyError):
                self._pool.disconnect()  # the name leads to the new primary
            raise Unavailable(f"Redis is unavailable: {_reason(error)}") from None
        except exceptions.RedisError as error:
            raise ServiceError(f"Redis refused: {_reason(error)}") from None

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[str | float]) -> Any:
        with self.client():
            return self._script(script)(keys, arguments)

    def refuse_cache(self, *policies: str) -> None:
        """Raise if the server, when it is full, evicts keys by a policy that begins so."""
        with self.client() as client:
            memory = client.info("memory")
        if memory.get("maxmemory") and memory["maxmemory_policy"].startswith(policies):
            raise ConfigurationError(
                f"This Redis would drop our keys when it is full ({memory['maxmemory_policy']}). "
                "Set its maxmemory-policy to noeviction."
            )


@once_per_process
def open_server(url: str) -> Server:
    return Server(url)


def _reason(error: Exception) -> str:
    return str(error).partition(", with args")[0].rstrip(".") + "."  # those are a payload
