"""The store in Redis: a hash for each record, and for each folder its names sorted by expiry."""

import json
from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any
from urllib.parse import quote

from sqsjobs import settings
from sqsjobs._util import clock
from sqsjobs.connections.redis_client import open_server
from sqsjobs.stores.base import ANY, Key, Record, Store, new_version

PAGE = 500

_LIVE = """
local now = tonumber(ARGV[1])
local function live(key)
  local value, version, expires = unpack(redis.call('HMGET', key, 'value', 'version', 'expires_at'))
  return version and tonumber(expires) > now and {value, version} or {}
end
"""
_READ = f"""{_LIVE}
local found = {{}}
for i, key in ipairs(KEYS) do found[i] = live(key) end
return found
"""
_COMMIT = f"""{_LIVE}
local record, folder = unpack(KEYS)
local version, expect, name, value, expires, ttl = unpack(ARGV, 2)
if expect ~= 'any' and expect ~= (live(record)[2] or '') then return 0 end
if value == 'null' then
  redis.call('DEL', record)
  redis.call('ZREM', folder, name)
else
  redis.call('HSET', record, 'value', value, 'version', version, 'expires_at', expires)
  redis.call('PEXPIRE', record, ttl)
  redis.call('ZREMRANGEBYSCORE', folder, '-inf', ARGV[1])
  redis.call('ZADD', folder, expires, name)
  if redis.call('PTTL', folder) < tonumber(ttl) then redis.call('PEXPIRE', folder, ttl) end
end
return 1
"""


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self._server = open_server(url)

    def get(self, key: Key) -> Record | None:
        return self._read([key])[0]

    def scan(self, folder: str) -> Iterator[tuple[str, Record]]:
        with self._server.client() as client:
            names = sorted(client.zrange(_folder_key(folder), 0, -1))
        for start in range(0, len(names), PAGE):
            page = names[start : start + PAGE]
            records = self._read([(folder, name) for name in page])
            yield from ((name, found) for name, found in zip(page, records, strict=True) if found)

    def commit(self, key: Key, value: Any, ttl: float, expect: str | None = ANY) -> bool:
        now, keys = clock.now(), [_record_key(key), _folder_key(key[0])]
        record = key[1], json.dumps(value), now + ttl, ceil(ttl * 1000)
        return bool(self._server.run(_COMMIT, keys, [now, new_version(), expect or "", *record]))

    def provision(self) -> bool:
        self._server.refuse_cache("allkeys", "volatile")  # every record has an expiry
        return False

    def _read(self, keys: Sequence[Key]) -> list[Record | None]:
        found = self._server.run(_READ, [_record_key(key) for key in keys], [clock.now()])
        return [Record(json.loads(each[0]), each[1]) if each else None for each in found]


def _folder_key(folder: str) -> str:
    return f"sqsjobs:store:{settings.current().prefix}:{quote(folder, safe=':')}"


def _record_key(key: Key) -> str:
    return f"{_folder_key(key[0])}/{key[1]}"
