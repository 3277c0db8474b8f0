"""The worker's three SQS calls over aiohttp, which costs a fraction of boto3's CPU.

Any answer but 200 is asked for again through boto3, so errors and retries stay its business.
"""

import asyncio
import ssl
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from pydantic_core import from_json, to_json

from sqsjobs.aws import clients
from sqsjobs.connections import sqs
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import Message, Refusals, SendEntry, full_name
from sqsjobs.errors import Unavailable

PATIENCE = 8  # seconds for an answer, beyond a poll's own wait


class _Route(NamedTuple):
    queue_url: str
    access: clients.Access
    tls: ssl.SSLContext | bool


class _Signer(SigV4Auth):
    def payload(self, request: Any) -> str:
        return sha256(request.data).hexdigest()  # botocore would prepare the whole request for it


class AsyncSqsConnection(AsyncConnection):
    connection: sqs.SqsConnection

    def __init__(self, connection: sqs.SqsConnection) -> None:
        super().__init__(connection)
        self._routes: dict[str, _Route] = {}
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def receive(self, queue: str, *, limit: int, wait: int, lease: int) -> list[Message]:
        request = sqs.receive_request(limit, wait, lease)
        return sqs.messages(queue, await self._call("ReceiveMessage", queue, request, wait))

    async def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        reply = await self._call("SendMessageBatch", queue, sqs.send_request(entries))
        return sqs.refusals("SendMessage", queue, reply)

    async def delete(self, queue: str, handles: Sequence[str]) -> Refusals:
        reply = await self._call("DeleteMessageBatch", queue, sqs.delete_request(handles))
        return sqs.refusals("DeleteMessage", queue, reply)

    async def hide(self, queue: str, entries: Sequence[tuple[str, int]]) -> Refusals:
        reply = await self._call("ChangeMessageVisibilityBatch", queue, sqs.hide_request(entries))
        return sqs.refusals("ChangeMessageVisibility", queue, reply)

    async def close(self) -> None:
        await self._http.close()

    async def _call(self, action: str, queue: str, request: sqs.Json, wait: int = 0) -> Any:
        if queue not in self._routes:
            self._routes[queue] = await asyncio.to_thread(self._route, queue)
        url, access, tls = self._routes[queue]
        body = to_json({"QueueUrl": url, **request})
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "Host": urlsplit(access.endpoint).netloc,
            "X-Amz-Target": f"AmazonSQS.{action}",
        }
        signed = AWSRequest("POST", access.endpoint, headers, body)
        _Signer(await _credentials(access), "sqs", access.region).add_auth(signed)
        try:
            async with self._http.post(
                access.endpoint,
                data=body,
                headers=signed.headers.items(),
                proxy=access.proxy,
                ssl=tls,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=wait + PATIENCE),
            ) as response:
                answer = await response.read()
            if response.status == 200:
                return from_json(answer)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            reason = type(error).__name__  # its text may hold the proxy's password
            raise Unavailable(f"{action} on {full_name(queue)} got no answer ({reason}).") from None
        return await asyncio.to_thread(self.connection.call, action, queue, request)

    def _route(self, queue: str) -> _Route:
        url, region = self.connection.address(queue)
        access = clients.access("sqs", region)
        secure = access.endpoint.startswith("https")
        return _Route(
            url, access, not secure or ssl.create_default_context(cafile=access.ca_bundle)
        )


async def _credentials(access: clients.Access) -> Any:
    source = access.credentials
    if not hasattr(source, "refresh_needed") or not source.refresh_needed():
        return source.get_frozen_credentials()
    try:
        return await asyncio.to_thread(source.get_frozen_credentials)
    except Exception as error:  # each provider raises its own kinds
        raise Unavailable(f"The AWS credentials could not be renewed: {error}") from None
