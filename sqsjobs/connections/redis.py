"""The Redis connection. A queue is four keys, which each call changes in one script.

`waiting` and `held` are sorted sets of message ids by the time at which each is visible; a message
moves to `held` when it is first received. `messages` and `receives` are hashes by id.
"""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqsjobs import clock
from sqsjobs.connections.base import Message, Outgoing, Refusals, short_name
from sqsjobs.connections.feed import Feed
from sqsjobs.connections.polled import PolledConnection, lost_leases, stored_name
from sqsjobs.connections.redis_client import open_server
from sqsjobs.errors import ServiceError

_KEYS = "waiting", "held", "messages", "receives"
_NAMES = f"local {', '.join(_KEYS)} = unpack(KEYS)"

_SEND = """
for i = 1, #ARGV, 3 do
  redis.call('HSET', messages, ARGV[i], ARGV[i + 2])
  redis.call('ZADD', waiting, ARGV[i + 1], ARGV[i])
end
"""
# A full Redis lets a script go on once it has written, so each starts with a write that frees.
_TAKE = """
local now, ends, limit = unpack(ARGV)
local taken = {}
for _, set in ipairs({held, waiting}) do
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, limit - #taken)) do
    redis.call('ZREM', set, id)
    redis.call('ZADD', held, ends, id)
    local count = redis.call('HINCRBY', receives, id, 1)
    table.insert(taken, {id, count, redis.call('HGET', messages, id)})
  end
end
return taken
"""
_DELETE = """
for i = 1, #ARGV, 2 do
  if redis.call('HGET', receives, ARGV[i]) == ARGV[i + 1] then
    redis.call('ZREM', held, ARGV[i])
    redis.call('HDEL', messages, ARGV[i])
    redis.call('HDEL', receives, ARGV[i])
  end
end
"""
_HIDE = """
local lost = {}
for i = 1, #ARGV, 3 do
  if redis.call('HGET', receives, ARGV[i]) == ARGV[i + 1] then
    redis.call('ZREM', held, ARGV[i])
    redis.call('ZADD', held, ARGV[i + 2], ARGV[i])
  else
    table.insert(lost, (i - 1) / 3)
  end
end
return lost
"""
_COUNT = """
local due = redis.call('ZCOUNT', waiting, '-inf', ARGV[1])
local back = redis.call('ZCOUNT', held, '-inf', ARGV[1])
return {due + back, redis.call('ZCARD', held) - back, redis.call('ZCARD', waiting) - due}
"""
_CLEAR = "\nredis.call('UNLINK', unpack(KEYS))"


class RedisConnection(PolledConnection):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._server = open_server(url)

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Refusals:
        now, arguments = clock.now(), list[str | float]()
        for body, delay, group, _ in entries:
            id = f"{time.time_ns():x}{os.urandom(6).hex()}"  # equal times are ordered by id
            arguments += id, now + delay, f"{json.dumps([now, group])}\n{body}"
        self._run(_SEND, queue, arguments)
        return {}

    def take(self, queue: str, limit: int, lease: int) -> list[Message]:
        now, found = clock.now(), []
        for id, count, stored in self._run(_TAKE, queue, [now, now + lease, limit]):
            heading, _, body = stored.partition("\n")
            sent_at, group = json.loads(heading)
            found.append(Message(queue, id, f"{id}#{count}", body, count, sent_at, now, group))
        return found

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        self._run(_DELETE, queue, [part for handle in handles for part in handle.split("#")])
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        now, arguments = clock.now(), list[str | float]()
        for handle, seconds in entries:
            arguments += *handle.split("#"), now + seconds
        return lost_leases(self._run(_HIDE, queue, arguments))

    def count(self, queue: str) -> tuple[int, int, int]:
        visible, in_flight, delayed = self._run(_COUNT, queue, [clock.now()])
        return visible, in_flight, delayed

    def provision(self, queue: str) -> bool:
        stored_name(queue)
        self._server.refuse_cache("allkeys")
        return False

    def feed(self) -> Feed:
        with suppress(ServiceError):  # INFO may be forbidden
            self._server.refuse_cache("allkeys")  # nothing makes people run `provision` here
        return super().feed()

    def clear(self, queue: str) -> None:
        self._run(_CLEAR, queue, [])

    def mark(self, queue: str, app: str, packages: Sequence[str]) -> None:
        with self._server.client() as client:
            client.hset(f"sqsjobs:queues:{app}", short_name(queue), " ".join(packages))

    def marks(self, app: str) -> dict[str, list[str]]:
        with self._server.client() as client:
            found = client.hgetall(f"sqsjobs:queues:{app}")
        return {queue: packages.split() for queue, packages in found.items()}

    def _run(self, script: str, queue: str, arguments: Sequence[str | float]) -> Any:
        name = stored_name(queue)
        keys = [f"sqsjobs:queue:{name}:{key}" for key in _KEYS]
        return self._server.run(_NAMES + script, keys, arguments)
