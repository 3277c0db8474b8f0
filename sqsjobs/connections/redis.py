"""The Redis connection. A queue is four keys, which each call changes atomically in one script.

- `waiting` is a sorted set of the ids of messages that were never received, by when each is due.
- `held` is a sorted set of the ids of all other messages, by when each becomes visible again.
- `messages` is a hash from id to a line of JSON with the send time and group, and then the body.
- `receives` is a hash from id to the number of times that the message was received.

A handle is the id and that number, so it stops working once the message is received again.
"""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqsjobs._util import clock
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import Message, Refusals, SendEntry, short_name
from sqsjobs.connections.polled import MessageCounts, PolledConnection, lost_leases, stored_name
from sqsjobs.connections.redis_client import open_server
from sqsjobs.errors import ServiceError

_KEY_NAMES = ("waiting", "held", "messages", "receives")
_SCRIPT_HEADER = f"local {', '.join(_KEY_NAMES)} = unpack(KEYS)"

# The arguments are the id, the due time and the stored text of each message.
_SEND = """
for i = 1, #ARGV, 3 do
  redis.call('HSET', messages, ARGV[i], ARGV[i + 2])
  redis.call('ZADD', waiting, ARGV[i + 1], ARGV[i])
end
"""
# A full Redis refuses a script whose first write needs memory, but never stops one that has begun
# writing. The scripts below begin with a removal, so that workers can still drain a full server.
_TAKE = """
local now, lease_end, limit = unpack(ARGV)
local taken = {}
for _, set in ipairs({held, waiting}) do
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, limit - #taken)) do
    redis.call('ZREM', set, id)
    redis.call('ZADD', held, lease_end, id)
    local count = redis.call('HINCRBY', receives, id, 1)
    table.insert(taken, {id, count, redis.call('HGET', messages, id)})
  end
end
return taken
"""
# The arguments are the id and the receive count from each handle.
_DELETE = """
for i = 1, #ARGV, 2 do
  if redis.call('HGET', receives, ARGV[i]) == ARGV[i + 1] then
    redis.call('ZREM', held, ARGV[i])
    redis.call('HDEL', messages, ARGV[i])
    redis.call('HDEL', receives, ARGV[i])
  end
end
"""
# The arguments are the id, the receive count and the new time for each message. The reply is the
# indexes of the handles that no longer work.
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
local lapsed = redis.call('ZCOUNT', held, '-inf', ARGV[1])
return {due + lapsed, redis.call('ZCARD', held) - lapsed, redis.call('ZCARD', waiting) - due}
"""
_CLEAR = "\nredis.call('UNLINK', unpack(KEYS))"


class RedisConnection(PolledConnection):
    """The connection for a `redis://` or `rediss://` URL."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._server = open_server(url)

    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        now = clock.now()
        arguments: list[str | float] = []
        for entry in entries:
            # Redis orders equal due times by id, so an id begins with the time of sending.
            message_id = f"{time.time_ns():x}{os.urandom(6).hex()}"
            header = json.dumps([now, entry.group])
            arguments += [message_id, now + entry.delay, f"{header}\n{entry.body}"]
        self._run(_SEND, queue, arguments)
        return {}

    def take(self, queue: str, limit: int, lease: int) -> list[Message]:
        now = clock.now()
        messages = []
        for message_id, receives, stored in self._run(_TAKE, queue, [now, now + lease, limit]):
            header, _, body = stored.partition("\n")
            sent_at, group = json.loads(header)
            handle = f"{message_id}#{receives}"
            messages.append(Message(queue, message_id, handle, body, receives, sent_at, now, group))
        return messages

    def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        self._run(_DELETE, queue, [part for handle in handles for part in handle.split("#")])
        return {}

    def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        now = clock.now()
        arguments: list[str | float] = []
        for handle, seconds in entries:
            arguments += [*handle.split("#"), now + seconds]
        return lost_leases(self._run(_HIDE, queue, arguments))

    def count(self, queue: str) -> MessageCounts:
        return MessageCounts(*self._run(_COUNT, queue, [clock.now()]))

    def provision(self, queue: str) -> bool:
        stored_name(queue)  # This refuses a FIFO queue.
        self._server.check_eviction_policy(refused=("allkeys",))
        return False

    def open_async(self) -> AsyncConnection:
        # Queues on Redis work without `provision`, so a worker makes the check too. It goes on
        # without it if the server forbids the INFO command.
        with suppress(ServiceError):
            self._server.check_eviction_policy(refused=("allkeys",))
        return super().open_async()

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
        keys = [f"sqsjobs:queue:{name}:{key}" for key in _KEY_NAMES]
        return self._server.run(_SCRIPT_HEADER + script, keys, arguments)
