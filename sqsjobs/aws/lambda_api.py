"""The Lambda functions that a queue feeds, as far as their settings bear on jobs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqsjobs.aws import clients


class Trigger(NamedTuple):
    """An event source mapping."""

    id: str
    function: str  # its ARN
    reports_failures: bool
    filters: bool
    batch_size: int
    window: int
    max_concurrency: int | None


class Function(NamedTuple):
    arn: str
    name: str
    timeout: int
    partial_batch: str | None  # SQSJOBS_PARTIAL_BATCH; the other variables may be secret


def triggers(queue_arn: str) -> Iterator[Trigger]:
    request = {"EventSourceArn": queue_arn}
    while True:
        page = _call("ListEventSourceMappings", queue_arn, **request)
        for mapping in page.get("EventSourceMappings", ()):
            yield Trigger(
                id=mapping["UUID"],
                function=mapping["FunctionArn"],
                reports_failures=bool(mapping.get("FunctionResponseTypes")),
                filters=bool(mapping.get("FilterCriteria", {}).get("Filters")),
                batch_size=mapping["BatchSize"],
                window=mapping.get("MaximumBatchingWindowInSeconds", 0),
                max_concurrency=mapping.get("ScalingConfig", {}).get("MaximumConcurrency"),
            )
        if not page.get("NextMarker"):
            return
        request["Marker"] = page["NextMarker"]


def function(arn: str) -> Function:
    found = _call("GetFunctionConfiguration", arn, FunctionName=arn)
    partial_batch = found.get("Environment", {}).get("Variables", {}).get("SQSJOBS_PARTIAL_BATCH")
    return Function(arn, found["FunctionName"], found["Timeout"], partial_batch)


# These two belong to no version or alias, and so go by the bare name.


def allows_recursion(function: Function) -> bool:
    found = _call("GetFunctionRecursionConfig", function.arn, FunctionName=function.name)
    return bool(found.get("RecursiveLoop") == "Allow")


def reserved_concurrency(function: Function) -> int | None:
    found = _call("GetFunctionConcurrency", function.arn, FunctionName=function.name)
    reserved: int | None = found.get("ReservedConcurrentExecutions")
    return reserved


def region_of(arn: str) -> str:
    return arn.split(":")[3]


def _call(action: str, arn: str, **request: str) -> Any:
    with clients.translated(f"lambda:{action}", arn):
        client = clients.client("lambda", region_of(arn))
        return getattr(client, clients.method_name(action))(**request)
