"""boto3 clients, built once for each process and configuration."""

import os
from typing import Any, NamedTuple

import boto3
import botocore.session
from botocore import xform_name
from botocore.config import Config

from sqsjobs import dev_server, settings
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
    settings.current()  # This drops the cached clients if the settings have changed.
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
    uses_dev = settings.wants_dev_server()
    botocore_session = _dev_session() if uses_dev else botocore.session.get_session()
    # AWS's other SDKs read AWS_REGION, so it is often the only one set. boto3 ignores it.
    if not botocore_session.get_config_variable("region") and os.environ.get("AWS_REGION"):
        botocore_session.set_config_variable("region", os.environ["AWS_REGION"])
    return Sessions(boto3.Session(botocore_session=botocore_session), botocore_session)


def _dev_session() -> botocore.session.Session:
    """Return a session for `sqsjobs dev`, which uses nothing of the user's AWS account.

    The refusals are here, and not in the settings, so that they stop only what would call AWS.
    """
    server = settings.dev_server_in_use()
    if server is None:
        raise ConfigurationError(
            "SQSJOBS_DEV is true, but `sqsjobs dev` is not running in this project. "
            "Start it, or set SQSJOBS_DEV=false to use AWS."
        )
    for variable in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE"):
        if os.environ.get(variable) and not settings.current().dev:
            raise ConfigurationError(
                f"`sqsjobs dev` is running in this project, but {variable} is set. "
                "Set SQSJOBS_DEV=true to use dev, or SQSJOBS_DEV=false to use that AWS account."
            )
    dev_server.announce(server)

    # With no variable to read the profile from, botocore does not look for the user's.
    core = botocore.session.Session(session_vars={"profile": (None, None, None, None)})
    core.set_config_variable("config_file", os.devnull)
    core.set_config_variable("credentials_file", os.devnull)
    core.set_config_variable("defaults_mode", "legacy")  # "auto" would call the metadata service.
    core.set_config_variable("use_fips_endpoint", False)
    core.set_config_variable("use_dualstack_endpoint", False)
    variables = server.variables
    core.set_config_variable("region", variables["AWS_DEFAULT_REGION"])
    core.set_credentials(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
    return core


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
