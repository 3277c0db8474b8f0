"""The `memory` store, whose records live inside this process."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqsjobs._util import clock
from sqsjobs.stores.base import ANY, CommitResult, Key, Page, Record, ScanRange, Store, Write


class MemoryStore(Store):
    """A store for tests, and for the connections that keep their queues in this process."""

    can_hang = False

    def __init__(self) -> None:
        super().__init__()
        # The last write to each key, by partition and then by name.
        self._partitions: defaultdict[str, dict[str, Write]] = defaultdict(dict)
        self._lock = threading.RLock()

    def _get(self, key: Key) -> Record | None:
        partition, name = key
        with self._lock:
            write = self._partitions.get(partition, {}).get(name)
        if write is None or write.text is None or write.expires_at <= clock.now():
            return None
        return Record(json.loads(write.text), write.version)

    def _get_many(self, keys: Sequence[Key]) -> dict[Key, Record]:
        records = {key: self._get(key) for key in keys}
        return {key: record for key, record in records.items() if record}

    def _scan(self, wanted: ScanRange) -> Iterator[Page]:
        with self._lock:
            names = list(self._partitions.get(wanted.partition, ()))
        for keys in wanted.pages_of_keys(names):
            yield [(name, record) for (_, name), record in self._get_many(keys).items()]

    def _commit(self, write: Write, expect: str | None) -> CommitResult:
        partition, name = write.key
        with self._lock:
            if expect != ANY:
                current = self._get(write.key)
                if expect != (current.version if current else None):
                    return CommitResult(written=False, current=current)
            if write.text is None:
                self._partitions[partition].pop(name, None)
            else:
                self._partitions[partition][name] = write
        return CommitResult(written=True)

    def _put_many(self, writes: Sequence[Write]) -> None:
        for write in writes:
            self._commit(write, ANY)

    def _provision(self) -> bool:
        return False
