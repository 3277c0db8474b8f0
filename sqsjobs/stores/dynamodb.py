"""The store in one DynamoDB table."""

import json
import math
from collections.abc import Iterator
from typing import Any

from sqsjobs._util import clock
from sqsjobs.aws import clients
from sqsjobs.aws.errors import translated
from sqsjobs.errors import StoreMissing
from sqsjobs.stores.base import ANY, Key, Record, Store, new_version

Json = dict[str, Any]

TTL_ATTRIBUTE = "expires"


class DynamoDbStore(Store):
    def __init__(self, table: str) -> None:
        self.table = table

    def get(self, key: Key) -> Record | None:
        reply = self.call("GetItem", TableName=self.table, Key=_key(key), ConsistentRead=True)
        return _record(reply["Item"]) if "Item" in reply else None

    def scan(self, folder: str) -> Iterator[tuple[str, Record]]:
        request = {
            "TableName": self.table,
            "KeyConditionExpression": "pk = :folder",
            "ExpressionAttributeValues": {":folder": {"S": folder}},
            "ConsistentRead": True,
        }
        while True:
            page = self.call("Query", **request)
            for item in page["Items"]:
                if record := _record(item):
                    yield item["sk"]["S"], record
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def commit(self, key: Key, value: Any, ttl: float, expect: str | None = ANY) -> bool:
        now, version = clock.now(), new_version()
        request = {"TableName": self.table} | (
            {} if expect == ANY else _condition(expect, version, now)
        )
        if value is None:
            return self.call("DeleteItem", Key=_key(key), **request) is not None
        item = _key(key) | {
            "json": {"S": json.dumps(value, separators=(",", ":"))},
            "version": {"S": version},
            "live_until": {"N": repr(now + ttl)},
            TTL_ATTRIBUTE: {"N": str(math.ceil(now + ttl))},
        }
        return self.call("PutItem", Item=item, **request) is not None

    def provision(self) -> bool:
        try:
            expiry = self.call("DescribeTimeToLive", TableName=self.table)["TimeToLiveDescription"]
            if expiry["TimeToLiveStatus"] != "DISABLED":
                return False
        except StoreMissing:
            keys = {"pk": "HASH", "sk": "RANGE"}
            self.call(
                "CreateTable",
                TableName=self.table,
                BillingMode="PAY_PER_REQUEST",
                KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
                AttributeDefinitions=[{"AttributeName": n, "AttributeType": "S"} for n in keys],
            )
        with translated("dynamodb:DescribeTable", self.table):
            waiter = clients.client("dynamodb").get_waiter("table_exists")
            waiter.wait(TableName=self.table, WaiterConfig={"Delay": 1, "MaxAttempts": 120})
        wanted = {"Enabled": True, "AttributeName": TTL_ATTRIBUTE}
        self.call("UpdateTimeToLive", TableName=self.table, TimeToLiveSpecification=wanted)
        return True

    def call(self, action: str, **request: Any) -> Any:
        """The reply, or None if a condition failed."""
        with translated(f"dynamodb:{action}", self.table):
            client = clients.client("dynamodb", read_timeout=5)
            try:
                return getattr(client, clients.method_name(action))(**request)
            except client.exceptions.ClientError as error:
                code = error.response["Error"]["Code"]
                if code.startswith("ConditionalCheckFailed"):
                    return None
                # The last is what an endpoint that serves only SQS answers.
                if code.startswith("ResourceNotFound") or code.endswith("UnsupportedOperation"):
                    raise StoreMissing(
                        f"The store, DynamoDB table {self.table}, does not exist. "
                        "Run: sqsjobs provision"
                    ) from None
                raise


def _condition(expect: str | None, version: str, now: float) -> Json:
    # Our own version passes too: boto3 repeats a write whose reply was lost.
    values = {":now": {"N": repr(now)}, ":ours": {"S": version}}
    condition = "attribute_not_exists(pk) OR live_until <= :now"
    if expect:
        values[":expected"] = {"S": expect}
        condition = "version = :expected AND live_until > :now"
    return {
        "ConditionExpression": f"version = :ours OR {condition}",
        "ExpressionAttributeValues": values,
    }


def _key(key: Key) -> Json:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def _record(item: Json) -> Record | None:
    # DynamoDB removes expired items days late.
    if float(item["live_until"]["N"]) <= clock.now():
        return None
    return Record(json.loads(item["json"]["S"]), item["version"]["S"])
