"""The S3 bucket that holds payloads too large for a message.

Nothing here deletes an object, because a duplicate message or a failed job may still refer to it.
The bucket's lifecycle rule deletes it, well after the last message that touched it has expired.
"""

from contextlib import closing
from typing import Any

from sqsjobs.aws import clients
from sqsjobs.aws.errors import translated
from sqsjobs.errors import ConfigurationError

FOLDER = "sqsjobs/"
# An object may be a day old when it is last touched. Its job may then wait 60 days as a batch's
# callback and 14 days on a queue. The remaining days are a margin.
EXPIRY_DAYS = 80


class BucketMissing(ConfigurationError):
    """The bucket does not exist."""


class S3Bucket:
    """The S3 implementation of `connections.base.Bucket`.

    Every method raises `ServiceError` if S3 refuses or does not answer. All but `provision` raise
    `BucketMissing` if there is no such bucket.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def put(self, key: str, content: bytes) -> None:
        """Store an object."""
        self._call("PutObject", "put_object", Key=FOLDER + key, Body=content)

    def get(self, key: str, max_bytes: int) -> bytes | None:
        """Return up to `max_bytes` of an object, or None if it does not exist."""
        reply = self._call("GetObject", "get_object", Key=FOLDER + key)
        if not reply:
            return None
        # botocore checks the length and the checksum only in a read that has no limit.
        limit = max_bytes if reply["ContentLength"] > max_bytes else None
        with translated("s3:GetObject", self.name), closing(reply["Body"]) as body:
            return bytes(body.read(limit))

    def touch(self, key: str) -> None:
        """Restart an object's time to expiry, by copying it onto itself."""
        self._call(
            "PutObject",
            "copy_object",
            Key=FOLDER + key,
            CopySource={"Bucket": self.name, "Key": FOLDER + key},
            MetadataDirective="REPLACE",
        )

    def expiry_rules(self) -> list[dict[str, Any]]:
        """Return all of the bucket's lifecycle rules, as S3 gives them."""
        reply = self._call("GetLifecycleConfiguration", "get_bucket_lifecycle_configuration")
        return list(reply["Rules"]) if reply else []

    def provision(self) -> bool:
        """Create the bucket and its lifecycle rule. Return False if both existed."""
        try:
            rules = self.expiry_rules()
        except BucketMissing:
            self._create()
            rules = []
        if any(rule.get("ID") == "sqsjobs" for rule in rules):
            return False
        our_rule = {
            "ID": "sqsjobs",
            "Status": "Enabled",
            "Filter": {"Prefix": FOLDER},
            "Expiration": {"Days": EXPIRY_DAYS},
            "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
        }
        self._call(
            "PutLifecycleConfiguration",
            "put_bucket_lifecycle_configuration",
            LifecycleConfiguration={"Rules": [*rules, our_rule]},
        )
        return True

    def _create(self) -> None:
        region = clients.client("s3").meta.region_name
        request = {}
        # S3 requires every region to be named, except us-east-1, whose name it refuses.
        if region != "us-east-1":
            request["CreateBucketConfiguration"] = {"LocationConstraint": region}
        self._call("CreateBucket", "create_bucket", **request)

    def _call(self, permission: str, method: str, **request: Any) -> Any:
        """Return the reply, or None if the object or the lifecycle rules do not exist."""
        with translated(f"s3:{permission}", self.name):
            client = clients.client("s3")
            try:
                return getattr(client, method)(Bucket=self.name, **request)
            except client.exceptions.ClientError as error:
                code = error.response["Error"]["Code"]
                if code == "NoSuchBucket":
                    text = f"The bucket {self.name} does not exist. Run: sqsjobs provision"
                    raise BucketMissing(text) from None
                if code in ("NoSuchKey", "NoSuchLifecycleConfiguration"):
                    return None
                raise
