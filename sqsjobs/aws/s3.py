"""The bucket for payloads that no message can hold.

Nothing here deletes an object, since a duplicate or a failed record may still point at it. The
bucket's lifecycle rule does, well after the last message that touched it has expired.
"""

from contextlib import closing
from typing import Any

from sqsjobs.aws import clients
from sqsjobs.errors import ConfigurationError

FOLDER = "sqsjobs/"
EXPIRY_DAYS = 80  # a day between touches, 14 on a queue, 60 as a batch's callback, and a margin


class S3Bucket:
    def __init__(self, name: str) -> None:
        self.name = name

    def put(self, key: str, content: bytes) -> None:
        self._call("PutObject", "put_object", Key=FOLDER + key, Body=content)

    def get(self, key: str, max_bytes: int) -> bytes | None:
        found = self._call("GetObject", "get_object", Key=FOLDER + key)
        if not found:
            return None
        with clients.translated("s3:GetObject", self.name), closing(found["Body"]) as body:
            # botocore checks length and checksum only when it reads to the end.
            return bytes(body.read(max_bytes if found["ContentLength"] > max_bytes else None))

    def touch(self, key: str) -> None:
        # A copy onto itself restarts the object's age.
        source = {"Bucket": self.name, "Key": FOLDER + key}
        request = {"Key": FOLDER + key, "CopySource": source, "MetadataDirective": "REPLACE"}
        self._call("PutObject", "copy_object", **request)

    def expiry_rules(self) -> list[dict[str, Any]]:
        found = self._call("GetLifecycleConfiguration", "get_bucket_lifecycle_configuration")
        return list(found["Rules"]) if found else []

    def provision(self) -> bool:
        """Create the bucket and its expiry rule. False if nothing was missing."""
        try:
            rules = self.expiry_rules()
        except BucketMissing:
            rules, region = [], clients.client("s3").meta.region_name
            where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            self._call("CreateBucket", "create_bucket", **({} if region == "us-east-1" else where))
        if any(rule.get("ID") == "sqsjobs" for rule in rules):
            return False
        ours = {
            "ID": "sqsjobs",
            "Status": "Enabled",
            "Filter": {"Prefix": FOLDER},
            "Expiration": {"Days": EXPIRY_DAYS},
            "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
        }
        self._call(
            "PutLifecycleConfiguration",
            "put_bucket_lifecycle_configuration",
            LifecycleConfiguration={"Rules": [*rules, ours]},
        )
        return True

    def _call(self, permission: str, method: str, **request: Any) -> Any:
        """The reply, or None if the object or the rules do not exist."""
        with clients.translated(f"s3:{permission}", self.name):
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


class BucketMissing(ConfigurationError):
    pass
