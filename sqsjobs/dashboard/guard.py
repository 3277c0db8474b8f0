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
    """Middleware that refuses requests which fail a check, and adds the security headers."""

    def __init__(self, app: ASGIApp, authorize: Authorize, hosts: Sequence[str]) -> None:
        self._app = app
        self._authorize = authorize
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        # This stops DNS rebinding, by which any site could point its own name at this address and
        # then pass the same-origin check.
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
        # Only True is accepted, because another framework's "forbidden" response is truthy too.
        return None if verdict is True else PlainTextResponse("You may not see this.", 403)


def host_names(hosts: Sequence[str]) -> list[str]:
    """Return bare host names, from hosts written with or without a scheme and a port."""
    names = [_host_name(host.strip().rpartition("://")[2].rstrip("/")) for host in hosts]
    if not (names and all(names)):
        raise ConfigurationError('hosts must be whole names, as in hosts=["admin.example.com"].')
    return names


def _host_name(header: str) -> str:
    found = re.fullmatch(r"([\w.-]+|\[[\da-f:]+\])(:\d+)?", header.lower())
    return found[1] if found else ""


def _is_same_origin(request: Request) -> bool:
    site = request.headers.get("sec-fetch-site")
    if site:
        return site == "same-origin"
    # Browsers send that header only over HTTPS and to loopback, so fall back on Origin.
    origin = request.headers.get("origin", "").partition("://")[2]
    return origin.lower() == request.headers["host"].lower()
