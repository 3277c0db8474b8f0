"""The faults of the store and the bucket."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqsjobs import stores
from sqsjobs.aws.s3 import EXPIRY_DAYS, FOLDER, S3Bucket
from sqsjobs.core.definition import registry
from sqsjobs.operations import controls
from sqsjobs.operations.doctor.findings import Fault
from sqsjobs.stores.dynamodb import TTL_ATTRIBUTE, DynamoDbStore

PROVISION = "Run: sqsjobs provision"


def store_faults(fifo_queues: Sequence[str]) -> Iterator[Fault]:
    """Yield the store's faults. Its absence is one only if a FIFO queue or a job needs it."""
    if stores.location() == "none":
        jobs = {name: registry.options_of(job) for name, job in registry.jobs().items()}
        locking = [name for name, options in jobs.items() if options.unique_for or options.debounce]
        needed_by = [*fifo_queues, *locking]
        if needed_by:
            problem = f"There is no store, and it is needed by {', '.join(needed_by)}."
            yield Fault(problem, "Unset SQSJOBS_STORE and run: sqsjobs provision")
        return
    store = stores.get("The doctor")
    if isinstance(store, DynamoDbStore):
        yield from _table_faults(store)
    else:
        controls.read()  # This raises if the store cannot be used.


def _table_faults(store: DynamoDbStore) -> Iterator[Fault]:
    table = store.call("DescribeTable", TableName=store.table)["Table"]
    types = {each["AttributeName"]: each["AttributeType"] for each in table["AttributeDefinitions"]}
    keys = {key["KeyType"]: key["AttributeName"] for key in table["KeySchema"]}
    if keys != {"HASH": "pk", "RANGE": "sk"} or not types["pk"] == types["sk"] == "S":
        yield Fault(
            "The table's keys are not the strings pk and sk.",
            "Set SQSJOBS_STORE to another name and run: sqsjobs provision",
        )
        return
    expiry = store.call("DescribeTimeToLive", TableName=store.table)["TimeToLiveDescription"]
    if not expiry["TimeToLiveStatus"].startswith("ENABL"):
        yield Fault("The table's TTL is off, so old records are never removed.", PROVISION)
    elif expiry["AttributeName"] != TTL_ATTRIBUTE:
        yield Fault(
            f"The table's TTL is on {expiry['AttributeName']}, so old records are never removed.",
            f"Turn it off, and then on for the attribute {TTL_ATTRIBUTE}.",
        )


def bucket_faults(bucket: S3Bucket) -> Iterator[Fault]:
    """Yield a fault if the bucket keeps payloads for ever, or deletes them too soon."""
    all_rules = bucket.expiry_rules()
    rules = [rule for rule in all_rules if _expires_payloads(rule)]
    wanted = f"expire {FOLDER} after {EXPIRY_DAYS} days"
    if not rules:
        altered = any(rule.get("ID") == "sqsjobs" for rule in all_rules)
        yield Fault(
            "No lifecycle rule expires the payloads, and nothing else deletes them.",
            f"Enable the rule sqsjobs, and have it {wanted}." if altered else PROVISION,
        )
    for rule in rules:
        days = rule["Expiration"]["Days"]
        if days < EXPIRY_DAYS:
            yield Fault(
                f"The lifecycle rule {rule.get('ID')} deletes payloads after {days} day(s), "
                "while their jobs may still need them.",
                f"Have it {wanted}, or leave that folder alone.",
            )


def _expires_payloads(rule: dict[str, Any]) -> bool:
    scope = rule.get("Filter", rule)
    scope = scope.get("And", scope)
    # Payloads have no tags, so a rule that selects by tag never applies to them.
    if rule["Status"] != "Enabled" or scope.get("Tag") or scope.get("Tags"):
        return False
    return "Days" in rule.get("Expiration", ()) and FOLDER.startswith(scope.get("Prefix", ""))
