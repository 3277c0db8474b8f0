"""The store in Redis.

Each record is a hash. Each partition is a sorted set of its records' names, scored by when they
expire so that old names are cheap to remove. That set is not in order of name, so a scan fetches
all the partition's names, and then only the records that it wants.
"""

import json
from collections.abc import Iterator, Sequence
from math import ceil
from urllib.parse import quote

from sqsjobs import settings
from sqsjobs._util import clock
from sqsjobs.connections.redis_client import open_server
from sqsjobs.stores.base import CommitResult, Key, Page, Record, ScanRange, Store, Write

# Every script begins with these functions. Its first argument is the time.
_FUNCTIONS = """
local now = ARGV[1]

-- Returns {value, version}, or {} if the record is absent or has expired.
local function read(key)
  local value, version, expires = unpack(redis.call('HMGET', key, 'value', 'version', 'expires_at'))
  return version and tonumber(expires) > tonumber(now) and {value, version} or {}
end

-- Makes the script's nth write. Each write has two keys and five arguments.
local function write(n)
  local record, partition = unpack(KEYS, 2 * n - 1, 2 * n)
  local name, value, version, expires, ttl = unpack(ARGV, 5 * n - 3, 5 * n + 1)
  if value == '' then
    redis.call('DEL', record)
    redis.call('ZREM', partition, name)
    return
  end
  redis.call('HSET', record, 'value', value, 'version', version, 'expires_at', expires)
  redis.call('PEXPIRE', record, ttl)
  redis.call('ZREMRANGEBYSCORE', partition, '-inf', now)
  redis.call('ZADD', partition, expires, name)
  if redis.call('PTTL', partition) < tonumber(ttl) then redis.call('PEXPIRE', partition, ttl) end
end
"""
_GET_MANY = f"""{_FUNCTIONS}
local found = {{}}
for i, key in ipairs(KEYS) do found[i] = read(key) end
return found
"""
_COMMIT = f"""{_FUNCTIONS}
local expect = ARGV[#ARGV]
if expect ~= 'any' then
  local current = read(KEYS[1])
  if expect ~= (current[2] or '') then return {{0, current}} end
end
write(1)
return {{1, {{}}}}
"""
_PUT_MANY = f"""{_FUNCTIONS}
for n = 1, #KEYS / 2 do write(n) end
"""


class RedisStore(Store):
    """The store for a `redis://` or `rediss://` URL."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._server = open_server(url)

    def _get(self, key: Key) -> Record | None:
        return self._get_many([key]).get(key)

    def _get_many(self, keys: Sequence[Key]) -> dict[Key, Record]:
        replies = self._server.run(_GET_MANY, [_record_key(key) for key in keys], [clock.now()])
        return {key: _record(reply) for key, reply in zip(keys, replies, strict=True) if reply}

    def _scan(self, wanted: ScanRange) -> Iterator[Page]:
        with self._server.client() as client:
            names = client.zrangebyscore(_partition_key(wanted.partition), clock.now(), "+inf")
        for keys in wanted.pages_of_keys(names):
            yield [(name, record) for (_, name), record in self._get_many(keys).items()]

    def _commit(self, write: Write, expect: str | None) -> CommitResult:
        arguments = [clock.now(), *_script_arguments(write), expect or ""]
        written, current = self._server.run(_COMMIT, _script_keys(write), arguments)
        return CommitResult(bool(written), _record(current) if current else None)

    def _put_many(self, writes: Sequence[Write]) -> None:
        keys = [key for write in writes for key in _script_keys(write)]
        arguments = [argument for write in writes for argument in _script_arguments(write)]
        self._server.run(_PUT_MANY, keys, [clock.now(), *arguments])

    def _provision(self) -> bool:
        # Every record has an expiry, so the `volatile` policies would evict records too.
        self._server.check_eviction_policy(refused=("allkeys", "volatile"))
        return False


def _script_keys(write: Write) -> list[str]:
    return [_record_key(write.key), _partition_key(write.key[0])]


def _script_arguments(write: Write) -> list[str | float]:
    return [write.key[1], write.text or "", write.version, write.expires_at, ceil(write.ttl * 1000)]


def _record(reply: list[str]) -> Record:
    text, version = reply
    return Record(json.loads(text), version)


def _partition_key(partition: str) -> str:
    return f"sqsjobs:store:{settings.current().prefix}:{quote(partition, safe=':')}"


def _record_key(key: Key) -> str:
    partition, name = key
    return f"{_partition_key(partition)}/{name}"
