"""boto3 clients, and their errors in our words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import boto3
import botocore.session
from botocore import exceptions, xform_name
from botocore.config import Config
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies

from sqsjobs import dev_server, settings
from sqsjobs.errors import (
    AccessDenied,
    ConfigurationError,
    QueueNotFound,
    ServiceError,
    SqsJobsError,
    Unavailable,
)
from sqsjobs.once import once_per_configuration

_BUSY = ("Throttl", "LimitExceeded", "OverLimit", "SlowDown", "ThroughputExceeded")
_PASSING = (*_BUSY, "Timeout", "TransactionInProgress", "ConditionalRequestConflict")
_CREDENTIALS = ("ExpiredToken", "RequestExpired", "InvalidClientTokenId", "UnrecognizedClient")
_SIGNATURE = ("SignatureDoesNotMatch", "InvalidSignature", "InvalidSecurity", "InvalidAccessKeyId")


def client(service: str, region: str | None = None, *, read_timeout: int = 10) -> Any:
    settings.current()  # This drops the cached clients if the settings have changed.
    return _client(service, region, read_timeout)


class Access(NamedTuple):
    """How a client reaches its service, for calls that go round the client."""

    endpoint: str
    region: str
    credentials: Any
    proxy: str | None
    ca_bundle: str


def access(service: str, region: str | None) -> Access:
    meta, session = client(service, region).meta, _session()[1]
    proxy = get_environ_proxies(meta.endpoint_url).get(meta.endpoint_url.partition(":")[0])
    ca_bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    return Access(
        endpoint=meta.endpoint_url,
        region=meta.region_name,
        credentials=session.get_credentials(),
        proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}",
        ca_bundle=ca_bundle or str(get_cert_path(True)),
    )


def method_name(action: str) -> str:
    return xform_name(action)


@once_per_configuration
def _session() -> tuple[boto3.Session, botocore.session.Session]:
    core = _dev_session() if settings.wants_dev_server() else botocore.session.get_session()
    return boto3.Session(botocore_session=core), core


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
def _client(service: Any, region: str | None, read_timeout: int) -> Any:
    config = Config(
        connect_timeout=5,
        read_timeout=read_timeout,
        max_pool_connections=64,
        tcp_keepalive=True,
        parameter_validation=False,
        user_agent="sqsjobs",  # the usual one is put together anew for each call
        retries={"mode": "standard", "total_max_attempts": 3},
    )
    endpoint = settings.current().endpoint_url or None
    try:
        return _session()[0].client(service, region, endpoint_url=endpoint, config=config)
    except ValueError as error:
        raise ConfigurationError(f"{error}. Check AWS_ENDPOINT_URL and the region.") from None


@contextmanager
def translated(action: str, subject: str) -> Iterator[None]:
    """Raise botocore's errors as ours. `action` is the IAM action, like `sqs:SendMessage`."""
    try:
        yield
    except exceptions.ClientError as error:
        details, status = error.response["Error"], error.response["ResponseMetadata"]
        passing = status.get("HTTPStatusCode", 0) >= 500
        code, text = details.get("Code", ""), details.get("Message", "")
        raise refusal(action, subject, code, text, passing) from None
    except exceptions.BotoCoreError as error:
        raise _unanswered(action, subject, error) from None
    except RuntimeError as error:
        if "credentials are still expired" not in str(error):  # botocore has no class for this
            raise
        raise Unavailable(f"{action} on {subject} failed: {error} Renew them.") from None


def refusal(action: str, subject: str, code: str, text: str, passing: bool) -> ServiceError:
    if "NonExistentQueue" in code or code == "QueueDoesNotExist":
        return QueueNotFound(f"The queue {subject} does not exist.")
    if code.startswith("AccessDenied") or code == "403":
        return AccessDenied(f"AWS denied {action} on {subject}. Allow it in this role's policy.")
    if code.lower().startswith(("kms.accessdenied", "kmsaccessdenied")):
        return AccessDenied(
            f"AWS denied the use of the KMS key of {subject}. "
            "Allow kms:Decrypt and kms:GenerateDataKey on it in this role's policy."
        )
    said = f"{action} on {subject} failed: {code}: {text}"
    if code.startswith(_CREDENTIALS + _SIGNATURE):
        return Unavailable(f"{said} Check or renew the AWS credentials.")
    if passing or any(word in code for word in _PASSING):
        return Unavailable(said)
    return ServiceError(said)


def _unanswered(action: str, subject: str, error: exceptions.BotoCoreError) -> SqsJobsError:
    if isinstance(error, exceptions.NoRegionError):
        return ConfigurationError(
            "No AWS region is set. Export AWS_DEFAULT_REGION (boto3 does not read .env), "
            "or run `sqsjobs dev` to work without AWS."
        )
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return ConfigurationError(
            "No AWS credentials were found. Export AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or run `sqsjobs dev` to work without AWS."
        )
    if isinstance(error, exceptions.ProfileNotFound | exceptions.ConfigParseError):
        return ConfigurationError(f"{error}. Check AWS_PROFILE and ~/.aws/config.")
    return Unavailable(
        f"{action} on {subject} got no answer: {error}. Check the network and the endpoint."
    )
