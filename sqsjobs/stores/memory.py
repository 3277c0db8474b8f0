"""The store inside this process."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqsjobs import clock
from sqsjobs.stores.base import ANY, Key, Record, Store, Write, new_version


class MemoryStore(Store):
    def __init__(self) -> None:
        # folder -> name -> (JSON, version, expiry)
        self._folders: defaultdict[str, dict[str, tuple[str, str, float]]] = defaultdict(dict)
        self._lock = threading.RLock()

    def get(self, key: Key) -> Record | None:
        with self._lock:
            row = self._live(key)
        return Record(json.loads(row[0]), row[1]) if row else None

    def scan(self, folder: str) -> Iterator[tuple[str, Record]]:
        with self._lock:
            names = sorted(self._folders.get(folder, ()))
        return ((name, record) for name in names if (record := self.get((folder, name))))

    def commit(self, writes: Sequence[Write]) -> bool:
        texts = [json.dumps(write.value) for write in writes]
        with self._lock:
            for write in writes:
                row = self._live(write.key)
                if write.expect not in (ANY, row[1] if row else None):
                    return False
            for ((folder, name), value, ttl, _), text in zip(writes, texts, strict=True):
                if value is None:
                    self._folders[folder].pop(name, None)
                else:
                    self._folders[folder][name] = text, new_version(), clock.now() + ttl
        return True

    def provision(self) -> bool:
        return False

    def _live(self, key: Key) -> tuple[str, str, float] | None:
        row = self._folders.get(key[0], {}).get(key[1])
        return row if row and row[2] > clock.now() else None
