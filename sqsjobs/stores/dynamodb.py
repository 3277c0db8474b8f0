"""The store in one DynamoDB table. A key's partition is the attribute `pk`, and its name `sk`."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from sqsjobs._util import clock
from sqsjobs._util.backoff import backoff_pauses
from sqsjobs._util.process_cache import once_per_configuration
from sqsjobs.aws import clients
from sqsjobs.aws.errors import translated
from sqsjobs.errors import StoreMissing, StoreUnavailable
from sqsjobs.stores import guard
from sqsjobs.stores.base import ANY, CommitResult, Key, Page, Record, ScanRange, Store, Write

Json = dict[str, Any]

TTL_ATTRIBUTE = "expires"
MAX_BATCH_ATTEMPTS = 6


class _ConditionFailed(Exception):
    """DynamoDB refused a conditional write. `item` is what the key holds, if anything."""

    def __init__(self, item: Json | None) -> None:
        self.item = item


class DynamoDbStore(Store):
    """The store for a table's name."""

    def __init__(self, table: str) -> None:
        super().__init__()
        self.table = table

    def call(self, action: str, **request: Any) -> Any:
        """Call an action that manages the table, such as `DescribeTable`, and return its reply."""
        with guard.as_store_errors():
            return self._call(action, **request)

    def _get(self, key: Key) -> Record | None:
        reply = self._call("GetItem", TableName=self.table, Key=_key(key), ConsistentRead=True)
        return _live_record(reply.get("Item"))

    def _get_many(self, keys: Sequence[Key]) -> dict[Key, Record]:
        request = {"Keys": [_key(key) for key in keys], "ConsistentRead": True}
        found = {}
        for reply in self._call_batch("BatchGetItem", request, "UnprocessedKeys"):
            for item in reply["Responses"].get(self.table, ()):
                record = _live_record(item)
                if record:
                    found[item["pk"]["S"], item["sk"]["S"]] = record
        return found

    def _scan(self, wanted: ScanRange) -> Iterator[Page]:
        request = _key_condition(wanted) | {
            "TableName": self.table,
            "ScanIndexForward": not wanted.reverse,
            "ConsistentRead": True,
        }
        for size in wanted.page_sizes():
            reply = self._call("Query", Limit=size, **request)
            records = {item["sk"]["S"]: _live_record(item) for item in reply["Items"]}
            yield [
                (name, record) for name, record in records.items() if record and name != wanted.end
            ]
            if "LastEvaluatedKey" not in reply:
                return
            request["ExclusiveStartKey"] = reply["LastEvaluatedKey"]

    def _commit(self, write: Write, expect: str | None) -> CommitResult:
        condition = _write_condition(write, expect)
        try:
            if write.text is None:
                self._call("DeleteItem", TableName=self.table, Key=_key(write.key), **condition)
            else:
                self._call("PutItem", TableName=self.table, Item=_item(write), **condition)
        except _ConditionFailed as failure:
            # Some emulators never return the item, so its absence is confirmed with a read.
            current = _live_record(failure.item) if failure.item else self._get(write.key)
            return CommitResult(written=False, current=current)
        return CommitResult(written=True)

    def _put_many(self, writes: Sequence[Write]) -> None:
        requests = [
            {"DeleteRequest": {"Key": _key(write.key)}}
            if write.text is None
            else {"PutRequest": {"Item": _item(write)}}
            for write in writes
        ]
        self._call_batch("BatchWriteItem", requests, "UnprocessedItems")

    def _provision(self) -> bool:
        try:
            reply = self._call("DescribeTimeToLive", TableName=self.table)
            if reply["TimeToLiveDescription"]["TimeToLiveStatus"] != "DISABLED":
                return False
        except StoreMissing:
            self._create_table()
        with translated("dynamodb:DescribeTable", self.table):
            waiter = _client().get_waiter("table_exists")
            waiter.wait(TableName=self.table, WaiterConfig={"Delay": 1, "MaxAttempts": 120})
        expiry = {"Enabled": True, "AttributeName": TTL_ATTRIBUTE}
        self._call("UpdateTimeToLive", TableName=self.table, TimeToLiveSpecification=expiry)
        return True

    def _load_client(self) -> Any:
        with translated("dynamodb", self.table):
            return _client()

    def _create_table(self) -> None:
        key_types = {"pk": "HASH", "sk": "RANGE"}
        self._call(
            "CreateTable",
            TableName=self.table,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[
                {"AttributeName": name, "KeyType": kind} for name, kind in key_types.items()
            ],
            AttributeDefinitions=[
                {"AttributeName": name, "AttributeType": "S"} for name in key_types
            ],
        )

    def _call_batch(self, action: str, request: object, unprocessed_field: str) -> list[Json]:
        """Call a batch action until DynamoDB has processed all of it, and return each reply."""
        remaining = {self.table: request}
        replies = []
        for pause in islice(backoff_pauses(0.025, 0.4), MAX_BATCH_ATTEMPTS):
            reply = self._call(action, RequestItems=remaining)
            replies.append(reply)
            remaining = reply.get(unprocessed_field)
            if not remaining:
                return replies
            time.sleep(pause)
        raise StoreUnavailable(f"DynamoDB is throttling {action} on {self.table}.")

    def _call(self, action: str, **request: Any) -> Any:
        with translated(f"dynamodb:{action}", self.table):
            client = _client()
            try:
                return getattr(client, clients.method_name(action))(**request)
            except client.exceptions.ClientError as error:
                code = error.response["Error"]["Code"]
                if code.startswith("ConditionalCheckFailed"):
                    raise _ConditionFailed(error.response.get("Item")) from None
                # An endpoint that serves only SQS answers with UnsupportedOperation.
                if code.startswith("ResourceNotFound") or code.endswith("UnsupportedOperation"):
                    raise StoreMissing(
                        f"The store, DynamoDB table {self.table}, does not exist. "
                        "Run: sqsjobs provision"
                    ) from None
                raise


@once_per_configuration
def _client() -> Any:
    client = clients.client("dynamodb", read_timeout=5)
    # Without this, boto3 would go on retrying a write after its caller had given up.
    client.meta.events.register("before-send.dynamodb", lambda **_: guard.stop_if_abandoned())
    return client


def _key_condition(wanted: ScanRange) -> Json:
    """Build a query's condition. It includes `end`, because BETWEEN cannot leave it out."""
    expression = "pk = :partition"
    if wanted.start and wanted.end:
        expression += " AND sk BETWEEN :start AND :end"
    elif wanted.start:
        expression += " AND sk >= :start"
    elif wanted.end:
        expression += " AND sk <= :end"
    values = {":partition": wanted.partition, ":start": wanted.start, ":end": wanted.end}
    return {
        "KeyConditionExpression": expression,
        "ExpressionAttributeValues": {name: {"S": text} for name, text in values.items() if text},
    }


def _write_condition(write: Write, expect: str | None) -> Json:
    if expect == ANY:
        return {}
    values = {":now": {"N": repr(clock.now())}, ":ours": {"S": write.version}}
    if expect is None:
        condition = "attribute_not_exists(pk) OR live_until <= :now"
    else:
        condition = "version = :expected AND live_until > :now"
        values[":expected"] = {"S": expect}
    return {
        # The write's own version passes too, because boto3 repeats a write whose reply was lost.
        "ConditionExpression": f"version = :ours OR {condition}",
        "ExpressionAttributeValues": values,
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
    }


def _key(key: Key) -> Json:
    partition, name = key
    return {"pk": {"S": partition}, "sk": {"S": name}}


def _item(write: Write) -> Json:
    return _key(write.key) | {
        "json": {"S": write.text},
        "version": {"S": write.version},
        "live_until": {"N": repr(write.expires_at)},
        TTL_ATTRIBUTE: {"N": str(math.ceil(write.expires_at))},
    }


def _live_record(item: Json | None) -> Record | None:
    # DynamoDB can take days to remove an expired item, so every read checks the expiry.
    if item is None or float(item["live_until"]["N"]) <= clock.now():
        return None
    return Record(json.loads(item["json"]["S"]), item["version"]["S"])
