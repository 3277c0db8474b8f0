"""Calls to SQS from an event loop, sent by aiohttp.

This costs a fraction of the CPU time of a boto3 call in a thread. The endpoint, credentials, proxy
and trusted certificates all come from the boto3 client, so both ways of calling reach the same
place as the same user. Only a successful reply is parsed here. The caller repeats a refused call
through boto3, which knows how to read AWS's errors and when to retry.
"""

import asyncio
import os
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from pydantic_core import from_json, to_json

from sqsjobs.aws import clients
from sqsjobs.aws.signing import signed_headers
from sqsjobs.errors import Unavailable

REPLY_TIMEOUT_S = 8  # A long poll's own wait is added to this.


class _Endpoint(NamedTuple):
    """How the boto3 client of one region reaches SQS."""

    url: str
    region: str
    credentials: Any
    proxy: str | None
    tls: ssl.SSLContext | bool


class SignedHttpClient:
    """A pool of HTTP connections to SQS. Create, use and close it on one event loop."""

    def __init__(self) -> None:
        self._endpoints: dict[str | None, _Endpoint] = {}
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def call(
        self, action: str, request: dict[str, Any], *, resource: str, region: str | None
    ) -> dict[str, Any] | None:
        """Make one SQS call, without retries.

        Args:
            action: The API's name for the call, such as `ReceiveMessage`.
            request: The call's parameters.
            resource: The queue's name, for error messages.
            region: The queue's region, or None for the configured one.

        Returns:
            The reply, or None if SQS refused the call.

        Raises:
            Unavailable: There was no usable answer, or the credentials could not be renewed.
        """
        if region not in self._endpoints:
            self._endpoints[region] = await asyncio.to_thread(_find_endpoint, region)
        endpoint = self._endpoints[region]
        body = to_json(request)
        credentials = await _current_credentials(endpoint.credentials)
        headers = signed_headers(endpoint.url, endpoint.region, action, body, credentials)
        timeout = request.get("WaitTimeSeconds", 0) + REPLY_TIMEOUT_S
        try:
            async with self._http.post(
                endpoint.url,
                data=body,
                headers=headers,
                proxy=endpoint.proxy,
                ssl=endpoint.tls,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                content = await response.read()
            if response.status != 200:
                return None
            reply: dict[str, Any] = from_json(content)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            reason = _describe(error)
            raise Unavailable(f"{action} on {resource} got no answer ({reason}).") from None
        return reply

    async def close(self) -> None:
        """Close the open connections."""
        await self._http.close()


def _find_endpoint(region: str | None) -> _Endpoint:
    client_settings = clients.client("sqs", region).meta
    url = client_settings.endpoint_url
    scheme = urlsplit(url).scheme
    proxy = get_environ_proxies(url).get(scheme)
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    return _Endpoint(
        url=url,
        region=client_settings.region_name,
        credentials=clients.sessions().botocore.get_credentials(),
        proxy=proxy,
        tls=_tls_context() if scheme == "https" else True,
    )


def _tls_context() -> ssl.SSLContext:
    """Return a context that trusts the certificates that boto3 trusts."""
    ca_bundle = (
        clients.sessions().botocore.get_config_variable("ca_bundle")
        or os.environ.get("REQUESTS_CA_BUNDLE")
        or str(get_cert_path(True))
    )
    # Since Python 3.13, `ssl.create_default_context` adds strict checks that boto3 does not make.
    # The certificates of many company proxies fail them. This still verifies chain and host name.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cafile=ca_bundle)
    return context


def _describe(error: Exception) -> str:
    """Say why a call failed. aiohttp's own text is avoided, as it may hold a proxy's password."""
    kind = type(error).__name__
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"{kind}: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"{kind}: {error.os_error}"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"{kind}: the proxy answered with status {error.status}"
    if isinstance(error, OSError) and error.strerror:
        return f"{kind}: {error.strerror}"
    return kind


async def _current_credentials(credentials: Any) -> Any:
    """Return the keys to sign with. Renewing them can block, so that is done in a thread."""
    if not hasattr(credentials, "refresh_needed") or not credentials.refresh_needed():
        return credentials.get_frozen_credentials()
    try:
        return await asyncio.to_thread(credentials.get_frozen_credentials)
    except Exception as error:  # Each provider of credentials raises its own kinds of error.
        raise Unavailable(f"The AWS credentials could not be renewed: {error}") from None
