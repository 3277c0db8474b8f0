"""A connection's calls, for use on the worker's event loop."""

import asyncio
from collections.abc import Sequence

from sqsjobs.connections.base import Connection, Message, Refusals, SendEntry


class AsyncConnection:
    """Runs the calls of a `Connection` in threads. A back end may have a faster subclass.

    Get one from `Connection.open_async()`. Each call has the arguments, result and errors of the
    `Connection` method of the same name.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        """Wait up to `wait` seconds for messages, and hide those found for `lease` seconds."""
        receive = self.connection.receive
        return await asyncio.to_thread(receive, queue, limit=limit, wait=wait, lease=lease)

    async def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        """Put messages on a queue."""
        return await asyncio.to_thread(self.connection.send, queue, entries)

    async def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        """Delete received messages by their handles."""
        return await asyncio.to_thread(self.connection.delete, queue, handles)

    async def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        """Hide each handle's message for the given number of seconds from now."""
        return await asyncio.to_thread(self.connection.hide, queue, entries)

    async def close(self) -> None:
        """Release what this object opened. The underlying `Connection` stays usable."""
