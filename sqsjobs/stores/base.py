"""The store: small JSON records that expire, and that can be changed atomically one at a time.

Locks, limits, batches and the rest are built on the public methods of `Store`. Those methods hold
everything that the back ends share: JSON, limits, retries, and the handling of an outage (see
`guard.py`). A back end implements only the methods that begin with an underscore.

Every request goes through `get`, `get_many`, `scan`, `commit` or `put_many`, so a test double
needs to replace no others. There are no transactions over several keys.
"""

import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, ClassVar, NamedTuple, TypeVar

from sqsjobs._util import clock, job_timer
from sqsjobs._util.backoff import backoff_pauses
from sqsjobs.errors import PayloadError, StoreUnavailable
from sqsjobs.stores import guard, keys
from sqsjobs.stores.keys import Key as Key

T = TypeVar("T")

ANY = "any"
"""As the `expect` of a write: write whatever the key holds now."""

# These three limits come from DynamoDB, and apply to every back end so that all behave alike.
MAX_VALUE_BYTES = 400_000
READS_PER_REQUEST = 100
WRITES_PER_REQUEST = 25

RECORDS_PER_PAGE = 500
MAX_CONTENDED_ATTEMPTS = 40


class Record(NamedTuple):
    """A stored value, and the version that changes each time it is written."""

    value: Any
    version: str


@dataclass(frozen=True)
class CommitResult:
    """The answer to a conditional write. It is true if the write was made.

    Attributes:
        written: Whether the key held the version that was expected.
        current: If it did not, the record that it holds, or None if it holds none.
    """

    written: bool
    current: Record | None = None

    def __bool__(self) -> bool:
        return self.written


@dataclass(frozen=True)
class Write:
    """One write, as a back end receives it. A `text` of None deletes the record."""

    key: Key
    text: str | None
    version: str
    ttl: float
    expires_at: float


@dataclass(frozen=True)
class ScanRange:
    """The records that a scan asks a back end for. The fields are those of `Store.scan`."""

    partition: str
    start: str
    end: str | None
    limit: int | None
    reverse: bool

    def page_sizes(self) -> Iterator[int]:
        """Yield how many records to ask for in each request, without end.

        The first request asks for no more than the limit. Later ones ask for twice as many each
        time, so that a long run of expired records does not take a request for each.
        """
        size = self.limit or RECORDS_PER_PAGE
        while True:
            size = min(size, RECORDS_PER_PAGE)
            yield size
            size *= 2

    def pages_of_keys(self, names: Iterable[str]) -> Iterator[list[Key]]:
        """Given all the partition's names, yield the keys to read for each page, in order."""
        in_range = [
            name for name in names if name >= self.start and (self.end is None or name < self.end)
        ]
        remaining = iter(sorted(in_range, reverse=self.reverse))
        for size in self.page_sizes():
            page = [(self.partition, name) for name in islice(remaining, size)]
            if not page:
                return
            yield page


Page = list[tuple[str, Record]]
"""Some of a scan's records, each with its name."""


class Store(ABC):
    """A place for small records that all workers share.

    Reads are consistent, and never return a record that has expired by `clock.now()`. All methods
    are safe to call from several threads. Their time does not count towards a job's `timeout`.

    A write that raised may still have been made, so it must be safe to repeat.

    Raises:
        StoreUnavailable: From any method, if the store is down, too slow or too busy.
        StoreDenied: If the credentials may not use the store.
        StoreError: If the store refused for another reason. It is the base of the two above.
        ConfigurationError: If the store is not set up. For a missing table this is `StoreMissing`.
        PayloadError: From a write, if the value's JSON is longer than `MAX_VALUE_BYTES`.

    Example:
        store = stores.get("A counter")
        store.update(("visits", "home"), lambda count: (count or 0) + 1, ttl=3600)
    """

    can_hang: ClassVar[bool] = True
    """Whether a request waits on something outside this process, and so needs a time limit."""

    def __init__(self) -> None:
        self._breaker = guard.CircuitBreaker(self._answers_in_time)

    def get(self, key: Key) -> Record | None:
        """Return the record with its version, or None if there is none."""
        return self._request(partial(self._get, key))

    def read(self, key: Key) -> Any:
        """Return the record's value, or None if there is none."""
        record = self.get(key)
        return record.value if record else None

    def get_many(self, keys: Iterable[Key]) -> dict[Key, Record]:
        """Return the records that exist, by key, with one request for each 100 keys.

        On DynamoDB this needs the IAM action `dynamodb:BatchGetItem`.
        """
        found: dict[Key, Record] = {}
        for chunk in _chunks(list(dict.fromkeys(keys)), READS_PER_REQUEST):
            found.update(self._request(partial(self._get_many, chunk)))
        return found

    def scan(
        self,
        partition: str,
        *,
        start: str = "",
        end: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> Iterator[tuple[str, Record]]:
        """Yield a partition's records with their names, in order of name.

        Records are read a page at a time as they are consumed, so a scan is not a snapshot.

        Args:
            partition: The first part of the records' keys.
            start: The lowest name to include.
            end: Include only names lower than this one.
            limit: Stop after this many records.
            reverse: Begin with the highest name. `start` and `end` keep their meaning.
        """
        if end is not None and end <= start:
            return iter(())
        pages = self._scan(ScanRange(partition, start, end, limit, reverse))
        return islice(self._read_pages(pages), limit)

    def commit(self, key: Key, value: Any, ttl: float, expect: str | None = ANY) -> CommitResult:
        """Write a record if the key holds the version that is expected.

        Args:
            key: The record's partition and name.
            value: Anything that `json.dumps` takes. None deletes the record.
            ttl: The seconds until the record expires.
            expect: The `version` of a record that was read, None for no record, or `ANY`.

        Returns:
            A result that is true if the write was made, and otherwise has the current record.
        """
        return self._request(partial(self._commit, _prepare_write(key, value, ttl), expect))

    def put(self, key: Key, value: Any, ttl: float) -> None:
        """Write a record that expires in `ttl` seconds, whatever the key holds now."""
        self.commit(key, value, ttl)

    def put_many(self, values: Mapping[Key, Any], ttl: float) -> None:
        """Write records as `put` does, with one request for each 25. None deletes a record.

        This is not atomic: after an error, some of the records may have been written.
        On DynamoDB it needs the IAM action `dynamodb:BatchWriteItem`.
        """
        writes = [_prepare_write(key, value, ttl) for key, value in values.items()]
        for chunk in _chunks(writes, WRITES_PER_REQUEST):
            self._request(partial(self._put_many, chunk))

    def delete(self, key: Key, expect: str | None = ANY) -> CommitResult:
        """Delete a record, if there is one. `expect` and the result are as for `commit`."""
        return self.commit(key, None, 0, expect)

    def claim(self, key: Key, ttl: float) -> bool:
        """Return True to one caller, and False to all others for the next `ttl` seconds."""
        token = _new_version()
        return bool(self.update(key, lambda holder: holder or token, ttl) == token)

    def update(self, key: Key, change: Callable[[Any], Any], ttl: float) -> Any:
        """Replace a value with `change(value)`, atomically, and return the new value.

        Args:
            key: The record's partition and name.
            change: Takes the value, or None if there is no record, and returns the new value, or
                None to delete it. It may be called several times, and must not alter its
                argument. If it returns an equal value, nothing is written.
            ttl: The seconds until the record expires, if it is written.
        """
        for _ in contended():
            record = self.get(key)
            # A failed write returns the current record, so the second attempt needs no read.
            # After a pause that record would be out of date, so each round begins with one.
            for _ in range(2):
                old_value = record.value if record else None
                new_value = change(old_value)
                if new_value == old_value:
                    return new_value
                result = self.commit(key, new_value, ttl, record.version if record else None)
                if result.written:
                    return new_value
                record = result.current

    def provision(self) -> bool:
        """Create what the store needs, however long that takes. Return False if it all existed."""
        with job_timer.paused(), guard.as_store_errors():
            return self._provision()

    # What a back end implements. These may raise any error; `_request` translates it.

    @abstractmethod
    def _get(self, key: Key) -> Record | None:
        """Read one record."""

    @abstractmethod
    def _get_many(self, keys: Sequence[Key]) -> dict[Key, Record]:
        """Read up to `READS_PER_REQUEST` different records."""

    @abstractmethod
    def _scan(self, wanted: ScanRange) -> Iterator[Page]:
        """Yield the whole range, with one request for each page. The caller applies the limit."""

    @abstractmethod
    def _commit(self, write: Write, expect: str | None) -> CommitResult:
        """Make one conditional write."""

    @abstractmethod
    def _put_many(self, writes: Sequence[Write]) -> None:
        """Make up to `WRITES_PER_REQUEST` unconditional writes, each to a different key."""

    @abstractmethod
    def _provision(self) -> bool:
        """Create what is missing, and return whether anything was."""

    def _load_client(self) -> object:
        """Do any slow local set-up, so that it does not count towards a request's time limit."""
        return None

    def _request(self, call: Callable[[], T]) -> T:
        """Make one request to the back end."""
        with job_timer.paused(), guard.as_store_errors():
            if not self.can_hang:
                return call()
            self._load_client()
            return self._breaker.call(partial(guard.call_with_time_limit, call))

    def _read_pages(self, pages: Iterator[Page]) -> Iterator[tuple[str, Record]]:
        while True:
            page = self._request(lambda: next(pages, None))
            if page is None:
                return
            yield from page

    def _answers_in_time(self) -> bool:
        return guard.ends_in_time(partial(self._get, keys.PROBE))


def contended() -> Iterator[None]:
    """Yield once for each attempt of a loop that reads and then commits, pausing in between.

    Raises:
        StoreUnavailable: If the loop has not ended after `MAX_CONTENDED_ATTEMPTS`.
    """
    for pause in islice(backoff_pauses(0.002, 0.2), MAX_CONTENDED_ATTEMPTS):
        yield
        with job_timer.paused():
            time.sleep(pause)
    raise StoreUnavailable(
        "The store is too busy: a record kept changing while it was being updated."
    )


def _prepare_write(key: Key, value: Any, ttl: float) -> Write:
    text = None if value is None else json.dumps(value, separators=(",", ":"))
    if text and len(text) > MAX_VALUE_BYTES:
        raise PayloadError(
            f"A store record of {len(text):,} bytes is too large. The most is {MAX_VALUE_BYTES:,}."
        )
    return Write(key, text, _new_version(), ttl, clock.now() + ttl)


def _new_version() -> str:
    return os.urandom(8).hex()


def _chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
