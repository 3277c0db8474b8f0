"""AWS Signature Version 4, for the one shape of request that a worker's supervisor sends.

That is a POST of JSON to SQS's endpoint, with no query. botocore's signer handles every shape, and
would take a quarter of the supervisor's CPU time. The tests check that both give the same headers.
"""

import hmac
import time
from functools import lru_cache
from hashlib import sha256
from typing import Any
from urllib.parse import quote, urlsplit

from botocore.utils import normalize_url_path

_ALGORITHM = "AWS4-HMAC-SHA256"


def signed_headers(
    url: str, region: str, action: str, body: bytes, credentials: Any
) -> dict[str, str]:
    """Return all the headers of an SQS call. `credentials` are botocore's frozen ones."""
    host, path = _host_and_path(url)
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    # The signature requires these names in lower case and in alphabetical order.
    headers = {"content-type": "application/x-amz-json-1.0", "host": host, "x-amz-date": timestamp}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    headers["x-amz-target"] = f"AmazonSQS.{action}"

    names = ";".join(headers)
    lines = "".join(f"{name}:{value.strip()}\n" for name, value in headers.items())
    canonical_request = "\n".join(["POST", path, "", lines, names, sha256(body).hexdigest()])
    scope = f"{timestamp[:8]}/{region}/sqs/aws4_request"
    request_hash = sha256(canonical_request.encode()).hexdigest()
    text_to_sign = "\n".join([_ALGORITHM, timestamp, scope, request_hash])
    key = _signing_key(credentials.secret_key, scope)
    signature = hmac.digest(key, text_to_sign.encode(), "sha256").hex()
    headers["authorization"] = (
        f"{_ALGORITHM} Credential={credentials.access_key}/{scope}, "
        f"SignedHeaders={names}, Signature={signature}"
    )
    return headers


@lru_cache
def _host_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.netloc, quote(normalize_url_path(parts.path), safe="/~")


@lru_cache(maxsize=8)
def _signing_key(secret_key: str, scope: str) -> bytes:
    key = f"AWS4{secret_key}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
