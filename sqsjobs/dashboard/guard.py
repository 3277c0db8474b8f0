"""What every request must pass: a known host, the same origin for a write, and `authorize`."""

import re
from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sqsjobs.errors import ConfigurationError

Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

LOOPBACK = "localhost", "127.0.0.1", "[::1]"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, authorize: Authorize, hosts: Sequence[str]) -> None:
        self._app, self._authorize, self._hosts = app, authorize, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        # Any site can point its own name at this address, and would then be our own origin.
        if _host_name(request.headers.get("host", "")) not in self._hosts:
            text = "The dashboard is not served under this name. See create_app(hosts=...)."
            return PlainTextResponse(text, 400)
        if request.method not in ("GET", "HEAD") and not _is_same_origin(request):
            return PlainTextResponse("Only the dashboard's own pages may change anything.", 403)
        verdict = await run_in_threadpool(self._authorize, request)
        if isawaitable(verdict):
            verdict = await verdict
        if isinstance(verdict, Response):
            return verdict
        # Not just anything true: another framework's "forbidden" response is that too.
        return None if verdict is True else PlainTextResponse("You may not see this.", 403)


def host_names(hosts: Sequence[str]) -> list[str]:
    """From what people write: with or without a scheme and a port."""
    names = [_host_name(host.strip().rpartition("://")[2].rstrip("/")) for host in hosts]
    if not (names and all(names)):
        raise ConfigurationError('hosts must be whole names, as in hosts=["admin.example.com"].')
    return names


def _host_name(header: str) -> str:
    found = re.fullmatch(r"([\w.-]+|\[[\da-f:]+\])(:\d+)?", header.lower())
    return found[1] if found else ""


def _is_same_origin(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send that header only to HTTPS and to loopback.
    origin = request.headers.get("origin", "").partition("://")[2]
    return origin.lower() == request.headers["host"].lower()
