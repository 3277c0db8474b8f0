"""boto3 clients, built once for each process and configuration."""

import os
from typing import Any, NamedTuple

import boto3
import botocore.session
from botocore import xform_name
from botocore.config import Config

from sqsjobs import settings
from sqsjobs._util.process_cache import once_per_configuration
from sqsjobs.aws.errors import translated
from sqsjobs.errors import ConfigurationError

READ_TIMEOUT_S = 10


class Sessions(NamedTuple):
    """A boto3 session and the botocore session inside it, which boto3 does not expose."""

    boto3: boto3.Session
    botocore: botocore.session.Session


def client(service: str, region: str | None = None, *, read_timeout: int = READ_TIMEOUT_S) -> Any:
    """Return the shared boto3 client for a service. It is safe to use from any thread.

    Call this inside `errors.translated`, because building a client can raise botocore's errors.

    Args:
        service: boto3's name for the service, such as `sqs`.
        region: The region, or None for the configured one.
        read_timeout: How many seconds to wait for a reply.

    Raises:
        ConfigurationError: The endpoint or the region is malformed.
    """
    return _build_client(service, region, read_timeout)


def call(
    service: str,
    action: str,
    request: dict[str, Any],
    *,
    resource: str,
    region: str | None = None,
    read_timeout: int = READ_TIMEOUT_S,
) -> dict[str, Any]:
    """Make one API call and return its reply.

    Args:
        service: boto3's name for the service.
        action: The API's name for the call.
        request: The call's parameters.
        resource: What the call acts on, for error messages.
        region: The region, or None for the configured one.
        read_timeout: How many seconds to wait for the reply.

    Raises:
        ServiceError: AWS refused the call or did not answer.
        ConfigurationError: There are no credentials, or there is no region.

    Example:
        call("sqs", "GetQueueUrl", {"QueueName": "mail"}, resource="mail")
    """
    # A batch call has no IAM action of its own. It needs that of the single call.
    with translated(f"{service}:{action.removesuffix('Batch')}", resource):
        method = getattr(client(service, region, read_timeout=read_timeout), method_name(action))
        reply: dict[str, Any] = method(**request)
    return reply


def method_name(action: str) -> str:
    """Return boto3's name for an API action: `send_message` for `SendMessage`."""
    return xform_name(action)


@once_per_configuration
def sessions() -> Sessions:
    """Return the sessions from which all clients take their credentials and settings."""
    botocore_session = botocore.session.get_session()
    # AWS's other SDKs read AWS_REGION, so it is often the only one set. boto3 ignores it.
    if not botocore_session.get_config_variable("region") and os.environ.get("AWS_REGION"):
        botocore_session.set_config_variable("region", os.environ["AWS_REGION"])
    return Sessions(boto3.Session(botocore_session=botocore_session), botocore_session)


@once_per_configuration
def _build_client(service: Any, region: str | None, read_timeout: int) -> Any:
    config = Config(
        connect_timeout=5,
        read_timeout=read_timeout,
        max_pool_connections=64,
        tcp_keepalive=True,
        parameter_validation=False,
        # botocore builds its default user agent again for every call, which costs CPU time.
        user_agent="sqsjobs",
        retries={"mode": "standard", "total_max_attempts": 3},
    )
    endpoint = settings.current().endpoint_url or None
    try:
        return sessions().boto3.client(service, region, endpoint_url=endpoint, config=config)
    except ValueError as error:
        raise ConfigurationError(f"{error}. Check AWS_ENDPOINT_URL and the region.") from None
