"""The `sqs` connection on the worker's event loop, where it calls SQS without boto3's overhead."""

import asyncio
from collections.abc import Sequence

from sqsjobs.aws.signed_http import SignedHttpClient
from sqsjobs.connections import sqs, sqs_requests
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import Message, Refusals, SendEntry, full_name
from sqsjobs.connections.sqs_requests import Json


class AsyncSqsConnection(AsyncConnection):
    """Sends signed HTTP requests from the event loop, and uses boto3 only after a refusal."""

    connection: sqs.SqsConnection

    def __init__(self, connection: sqs.SqsConnection) -> None:
        super().__init__(connection)
        self._addresses: dict[str, sqs.Address] = {}
        self._http = SignedHttpClient()

    async def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        reply = await self._call("ReceiveMessage", queue, sqs_requests.receive(limit, wait, lease))
        return sqs_requests.read_messages(queue, reply)

    async def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        reply = await self._call("SendMessageBatch", queue, sqs_requests.send_batch(entries))
        return sqs_requests.read_refusals("SendMessage", queue, reply)

    async def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        reply = await self._call("DeleteMessageBatch", queue, sqs_requests.delete_batch(handles))
        return sqs_requests.read_refusals("DeleteMessage", queue, reply)

    async def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        request = sqs_requests.hide_batch(entries)
        reply = await self._call("ChangeMessageVisibilityBatch", queue, request)
        return sqs_requests.read_refusals("ChangeMessageVisibility", queue, reply)

    async def close(self) -> None:
        await self._http.close()

    async def _call(self, action: str, queue: str, request: Json) -> Json:
        if queue not in self._addresses:
            self._addresses[queue] = await asyncio.to_thread(self.connection.address, queue)
        address = self._addresses[queue]
        reply = await self._http.call(
            action,
            {"QueueUrl": address.url, **request},
            resource=full_name(queue),
            region=address.region,
        )
        if reply is not None:
            return reply
        # SQS refused the call. boto3 repeats it, and then retries or reports the error as usual.
        return await asyncio.to_thread(self.connection.call, action, queue, request)
