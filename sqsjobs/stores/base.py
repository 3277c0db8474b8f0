"""What a store back end must do: keep small JSON records that expire, and change them atomically.

Locks, limits, batches and the rest are built from these three calls, once, above this layer.
"""

import os
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sqsjobs.errors import Unavailable

Key = tuple[str, str]
"""A folder and a name in it, each up to 512 bytes. DynamoDB keeps a folder on one partition."""

ANY = "any"  # as `expect`: write whatever is there
FOREVER = 10 * 365 * 86_400


class Record(NamedTuple):
    value: Any
    version: str


class Store(ABC):
    """Reads are consistent, and never show a record that has expired by `clock.now()`."""

    @abstractmethod
    def get(self, key: Key) -> Record | None: ...

    @abstractmethod
    def scan(self, folder: str) -> Iterator[tuple[str, Record]]:
        """The folder's records with their names, in order of name."""

    @abstractmethod
    def commit(self, key: Key, value: Any, ttl: float, expect: str | None = ANY) -> bool:
        """Write JSON of up to 256 KiB, or delete with None, if the version is the one expected.

        To expect None is to expect no live record. False means that it was not so: read again.
        After a lost reply a commit may have happened all the same, so make changes idempotent.
        """

    @abstractmethod
    def provision(self) -> bool:
        """Create what the store needs. False if nothing was missing."""

    def read(self, key: Key) -> Any:
        record = self.get(key)
        return record.value if record else None

    def put(self, key: Key, value: Any, ttl: float) -> None:
        self.commit(key, value, ttl)

    def claim(self, key: Key, ttl: float) -> bool:
        """True for one caller only, until the claim expires."""
        token = new_version()
        return bool(self.update(key, lambda holder: holder or token, ttl) == token)

    def update(self, key: Key, change: Callable[[Any], Any], ttl: float) -> Any:
        """Replace the value (None if absent) with `change(value)`, atomically, and return that.

        `change` may be called several times and must not alter its argument. If it returns an
        equal value, nothing is written.
        """
        for _ in contended():
            old, version = self.get(key) or (None, None)
            new = change(old)
            if new == old or self.commit(key, new, ttl, version):
                return new


def contended() -> Iterator[None]:
    """Turns for a read-then-commit loop, with jittered pauses. Raises when they run out."""
    for attempt in range(40):
        yield
        time.sleep(random.uniform(0, min(0.002 * 2**attempt, 0.25)))
    raise Unavailable("The store is too busy: a record kept changing while it was being updated.")


def new_version() -> str:
    return os.urandom(8).hex()
