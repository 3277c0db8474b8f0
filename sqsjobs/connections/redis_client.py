"""Access to a Redis server, shared by the Redis connection and the store.

A process has one connection pool for each URL. The client's errors are raised as those of sqsjobs.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions

from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import AccessDenied, ConfigurationError, ServiceError, Unavailable

_TEMPORARY_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,  # After a failover, the old primary is a replica.
    exceptions.OutOfMemoryError,
)
# The client has no class for these replies: a full disk, a slow script, and too few replicas.
_TEMPORARY_REPLIES = re.compile(r"\b(MISCONF|BUSY|NOREPLICAS)\b")


class RedisServer:
    """A pool of connections to one server. Get it from `open_server`."""

    def __init__(self, url: str) -> None:
        scheme, _, address = url.partition("://")
        try:
            parts = urlsplit(url)
            # An @ here means that part of the password was read as the host, which errors quote.
            if "@" in parts.path + parts.fragment:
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
        self._registered_script = cache(self._client.register_script)

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Give the `with` block a client, and translate the errors that it raises.

        Raises:
            Unavailable: If the server is down, full or busy.
            AccessDenied: If the password is wrong, or the user lacks a permission.
            ServiceError: If the server refused for another reason.
        """
        try:
            yield self._client
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            raise AccessDenied(f"Redis refused: {_reason(error)}") from None
        except exceptions.RedisError as error:
            if isinstance(error, exceptions.ReadOnlyError):
                # A new connection looks the host up again, and so reaches the new primary.
                self._pool.disconnect()
            reason = _reason(error)
            if isinstance(error, _TEMPORARY_ERRORS) or _TEMPORARY_REPLIES.search(reason):
                raise Unavailable(f"Redis is unavailable: {reason}") from None
            raise ServiceError(f"Redis refused: {reason}") from None

    def run(self, script: str, keys: Sequence[str], arguments: Sequence[str | float]) -> Any:
        """Run a Lua script, which Redis does atomically, and return its reply."""
        with self.client():
            return self._registered_script(script)(keys, arguments)

    def check_eviction_policy(self, refused: tuple[str, ...]) -> None:
        """Check that the server will not drop our keys when it is full.

        Args:
            refused: The beginnings of the names of the policies that would drop them.

        Raises:
            ConfigurationError: If the server has a memory limit and one of those policies.
        """
        with self.client() as client:
            memory = client.info("memory")
        if memory.get("maxmemory") and memory["maxmemory_policy"].startswith(refused):
            raise ConfigurationError(
                f"This Redis would drop our keys when it is full ({memory['maxmemory_policy']}). "
                "Set its maxmemory-policy to noeviction."
            )


@once_per_process
def open_server(url: str) -> RedisServer:
    """Return this process's pool for the URL."""
    return RedisServer(url)


def _reason(error: Exception) -> str:
    # Redis may quote the command's arguments, which hold a payload, so they are cut off.
    return str(error).partition(", with args")[0].rstrip(".") + "."
