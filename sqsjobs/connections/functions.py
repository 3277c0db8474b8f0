"""The Lambda functions that a queue feeds, as far as their settings bear on jobs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqsjobs.connections import aws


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
    name: str
    timeout: int
    partial_batch: str | None  # SQSJOBS_PARTIAL_BATCH; the other variables may be secret
    allows_recursion: bool
    reserved_concurrency: int | None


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
    name = found["FunctionName"]  # the other settings belong to no version or alias
    recursion = _call("GetFunctionRecursionConfig", arn, FunctionName=name)
    concurrency = _call("GetFunctionConcurrency", arn, FunctionName=name)
    variables = found.get("Environment", {}).get("Variables", {})
    return Function(
        name=name,
        timeout=found["Timeout"],
        partial_batch=variables.get("SQSJOBS_PARTIAL_BATCH"),
        allows_recursion=recursion.get("RecursiveLoop") == "Allow",
        reserved_concurrency=concurrency.get("ReservedConcurrentExecutions"),
    )


def _call(action: str, arn: str, **request: str) -> Any:
    with aws.translated(f"lambda:{action}", arn):
        client = aws.client("lambda", region=arn.split(":")[3])
        return getattr(client, aws.method_name(action))(**request)
