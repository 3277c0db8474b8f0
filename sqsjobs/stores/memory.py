"""The store inside this process."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqsjobs._util import clock
from sqsjobs.stores.base import ANY, Key, Record, Store, new_version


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

    def commit(self, key: Key, value: Any, ttl: float, expect: str | None = ANY) -> bool:
        (folder, name), text = key, json.dumps(value)
        with self._lock:
            row = self._live(key)
            if expect not in (ANY, row[1] if row else None):
                return False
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
