"""The three calls that a worker's event loop makes. By default they run in threads."""

import asyncio
from collections.abc import Sequence

from sqsjobs.connections.base import Connection, Message, Refusals, SendEntry


class AsyncConnection:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        receive = self.connection.receive
        return await asyncio.to_thread(receive, queue, limit=limit, wait=wait, lease=lease)

    async def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        return await asyncio.to_thread(self.connection.send, queue, entries)

    async def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        return await asyncio.to_thread(self.connection.delete, queue, handles)

    async def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        return await asyncio.to_thread(self.connection.hide, queue, entries)

    async def close(self) -> None:
        pass
