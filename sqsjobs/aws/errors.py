"""Translating botocore's errors into ours, whose messages name the cause and the fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions

from sqsjobs.errors import (
    AccessDenied,
    ConfigurationError,
    QueueNotFound,
    ServiceError,
    SqsJobsError,
    Unavailable,
)

# An error code that contains one of these means that the same call may work later.
_TEMPORARY_CODE_PARTS = (
    "LimitExceeded",
    "OverLimit",
    "SlowDown",
    "ThroughputExceeded",
    "Timeout",
    "TransactionInProgress",
    "ConditionalRequestConflict",
)
# An error code that starts with one of these means that the credentials are stale or wrong.
_CREDENTIAL_CODE_PREFIXES = (
    "ExpiredToken",
    "RequestExpired",
    "InvalidClientTokenId",
    "UnrecognizedClient",
    "SignatureDoesNotMatch",
    "InvalidSignature",
    "InvalidSecurity",
    "InvalidAccessKeyId",
)
# botocore makes these calls to get credentials, in the middle of a call of ours.
_CREDENTIAL_ACTIONS = {
    "AssumeRole": "sts:AssumeRole",
    "AssumeRoleWithWebIdentity": "sts:AssumeRoleWithWebIdentity",
    "GetRoleCredentials": "sso:GetRoleCredentials",
}
# AWS often says which kind of policy denied a call, in these words.
_POLICY_KIND = re.compile(
    r"(identity-based|resource-based|session|service control|resource control|VPC endpoint) policy"
    r"|permissions boundary"
)


class Throttled(Unavailable):
    """AWS refused the call because of its rate. Nothing was done, so it is safe to repeat."""


class QueueExists(ServiceError):
    """A queue could not be created, because one with that name has other attributes."""


@contextmanager
def translated(action: str, resource: str) -> Iterator[None]:
    """Raise our own errors in place of those that botocore raises inside the block.

    Args:
        action: The IAM action of the call, such as `sqs:SendMessage`.
        resource: The name of the queue, table, bucket or function that it acts on.

    Raises:
        ServiceError: AWS refused the call or did not answer.
        ConfigurationError: There are no credentials, or there is no region.

    Example:
        with translated("s3:GetObject", bucket):
            clients.client("s3").get_object(Bucket=bucket, Key=key)
    """
    try:
        yield
    except exceptions.ClientError as error:
        raise _from_client_error(action, resource, error) from None
    except exceptions.BotoCoreError as error:
        raise _from_botocore_error(action, resource, error) from None
    except RuntimeError as error:
        # botocore has no error class for this case, so only the text identifies it.
        if "credentials are still expired" not in str(error):
            raise
        raise Unavailable(f"{action} on {resource} failed: {error} Renew them.") from None


def from_code(
    action: str, resource: str, code: str, reason: str, *, server_fault: bool
) -> ServiceError:
    """Return our error for a call, or one entry of a batch call, that AWS refused.

    Args:
        action: The IAM action of the call.
        resource: What the call acts on.
        code: AWS's error code.
        reason: AWS's error message.
        server_fault: Whether AWS says that the fault is its own and not the caller's.
    """
    if "NonExistentQueue" in code or code == "QueueDoesNotExist":
        # SQS can give the same answer to a caller who is not allowed to know of the queue.
        return QueueNotFound(
            f"The queue {resource} does not exist, or these credentials may not call {action} "
            f"on it.{_quoted(reason)}"
        )
    if code in ("QueueAlreadyExists", "QueueNameExists"):
        return QueueExists(f"The queue {resource} exists already.{_quoted(reason)}")
    if code.startswith("AccessDenied") or code == "403":
        return AccessDenied(
            f"AWS denied {action} on {resource}.{_quoted(reason)} {_policy_advice(reason)}"
        )
    if code.lower().startswith(("kms.accessdenied", "kmsaccessdenied")):
        return AccessDenied(
            f"AWS denied the use of the KMS key of {resource}.{_quoted(reason)} "
            "Allow kms:Decrypt and kms:GenerateDataKey in this role's policy and the key's."
        )
    text = f"{action} on {resource} failed: {code}: {reason}"
    if code.startswith(_CREDENTIAL_CODE_PREFIXES):
        return Unavailable(f"{text} Check or renew the AWS credentials.")
    if "Throttl" in code:
        return Throttled(text)
    if server_fault or any(part in code for part in _TEMPORARY_CODE_PARTS):
        return Unavailable(text)
    return ServiceError(text)


def _from_client_error(action: str, resource: str, error: exceptions.ClientError) -> ServiceError:
    code = error.response["Error"].get("Code", "")
    reason = error.response["Error"].get("Message", "")
    server_fault = error.response["ResponseMetadata"].get("HTTPStatusCode", 0) >= 500
    credential_action = _CREDENTIAL_ACTIONS.get(error.operation_name)
    if not credential_action:
        return from_code(action, resource, code, reason, server_fault=server_fault)
    if code.startswith("AccessDenied"):
        return AccessDenied(
            f"AWS denied {credential_action}, so there are no credentials for {action}."
            f"{_quoted(reason)} Check the role's ARN and its trust policy, "
            "and that the caller is allowed to assume it."
        )
    return from_code(credential_action, "the role", code, reason, server_fault=server_fault)


def _quoted(reason: str) -> str:
    """Return AWS's own explanation as a sentence to append, or nothing if it gave none."""
    reason = " ".join(reason.split()).removesuffix(".")
    return f' AWS says: "{reason}".' if reason else ""


def _policy_advice(reason: str) -> str:
    policy_kind = _POLICY_KIND.search(reason)
    if policy_kind:
        return f"Allow it in the {policy_kind[0]}."
    return (
        "Allow it in this role's policy. If that does already, check the resource's own policy, "
        "the VPC endpoint's and the organization's."
    )


def _from_botocore_error(
    action: str, resource: str, error: exceptions.BotoCoreError
) -> SqsJobsError:
    """Translate the error of a call that was never sent, or was never answered."""
    if isinstance(error, exceptions.NoRegionError):
        return ConfigurationError(
            "No AWS region is set. Export AWS_DEFAULT_REGION or AWS_REGION "
            "(boto3 does not read .env), or run `sqsjobs dev` to work without AWS."
        )
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return ConfigurationError(
            "No AWS credentials were found. Export AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or run `sqsjobs dev` to work without AWS."
        )
    if isinstance(error, exceptions.ProfileNotFound | exceptions.ConfigParseError):
        return ConfigurationError(f"{error}. Check AWS_PROFILE and ~/.aws/config.")
    return Unavailable(
        f"{action} on {resource} got no answer: {error}. Check the network and the endpoint."
    )
