"""The store in one DynamoDB table."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from sqsjobs import clock
from sqsjobs.connections import aws
from sqsjobs.errors import StoreMissing
from sqsjobs.stores.base import ANY, Key, Record, Store, Write, new_version

Json = dict[str, Any]

TTL_ATTRIBUTE = "expires"
_LOST = ("ConditionalCheckFailed", "TransactionConflict", "TransactionCanceled")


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

    def commit(self, writes: Sequence[Write]) -> bool:
        steps = [self._step(write) for write in writes]
        if len(steps) == 1:
            kind, request = steps[0]
            return self.call(f"{kind}Item", **request) is not None
        items = [{kind: request} for kind, request in steps]
        return self.call("TransactWriteItems", TransactItems=items) is not None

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
        with aws.translated("dynamodb:DescribeTable", self.table):
            waiter = aws.client("dynamodb").get_waiter("table_exists")
            waiter.wait(TableName=self.table, WaiterConfig={"Delay": 1, "MaxAttempts": 120})
        wanted = {"Enabled": True, "AttributeName": TTL_ATTRIBUTE}
        self.call("UpdateTimeToLive", TableName=self.table, TimeToLiveSpecification=wanted)
        return True

    def call(self, action: str, **request: Any) -> Any:
        """The reply, or None if a condition failed or another transaction was in the way."""
        permission = "PutItem" if action == "TransactWriteItems" else action
        with aws.translated(f"dynamodb:{permission}", self.table):
            client = aws.client("dynamodb", read_timeout=5)
            try:
                return getattr(client, aws.method_name(action))(**request)
            except client.exceptions.ClientError as error:
                code = error.response["Error"]["Code"]
                if code.startswith(_LOST):
                    return None
                # The last is what an endpoint that serves only SQS answers.
                if code.startswith("ResourceNotFound") or code.endswith("UnsupportedOperation"):
                    raise StoreMissing(
                        f"The store, DynamoDB table {self.table}, does not exist. "
                        "Run: sqsjobs provision"
                    ) from None
                raise

    def _step(self, write: Write) -> tuple[str, Json]:
        now, version = clock.now(), new_version()
        request: Json = {"TableName": self.table}
        if write.expect != ANY:
            # Our own version passes too: boto3 repeats a write whose reply was lost.
            values = {":now": {"N": repr(now)}, ":ours": {"S": version}}
            condition = "attribute_not_exists(pk) OR live_until <= :now"
            if write.expect:
                values[":expected"] = {"S": write.expect}
                condition = "version = :expected AND live_until > :now"
            request["ConditionExpression"] = f"version = :ours OR {condition}"
            request["ExpressionAttributeValues"] = values
        if write.value is None:
            return "Delete", request | {"Key": _key(write.key)}
        item = _key(write.key) | {
            "json": {"S": json.dumps(write.value, separators=(",", ":"))},
            "version": {"S": version},
            "live_until": {"N": repr(now + write.ttl)},
            TTL_ATTRIBUTE: {"N": str(math.ceil(now + write.ttl))},
        }
        return "Put", request | {"Item": item}


def _key(key: Key) -> Json:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def _record(item: Json) -> Record | None:
    # DynamoDB removes expired items days late.
    if float(item["live_until"]["N"]) <= clock.now():
        return None
    return Record(json.loads(item["json"]["S"]), item["version"]["S"])
