"""Reading the settings of Lambda functions that affect jobs, for `sqsjobs doctor`.

Each function that calls AWS raises `ServiceError` if Lambda refuses or does not answer.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqsjobs.aws import clients


class Trigger(NamedTuple):
    """An event source mapping, which has Lambda call a function with a queue's messages."""

    id: str
    function_arn: str
    reports_failures: bool  # Whether it has ReportBatchItemFailures.
    has_filters: bool
    batch_size: int
    batching_window: int  # In seconds.
    max_concurrency: int | None


class Function(NamedTuple):
    """A Lambda function."""

    arn: str
    name: str
    timeout: int
    # The value of SQSJOBS_PARTIAL_BATCH. The other variables are not kept, as they may be secret.
    partial_batch: str | None


def triggers(queue_arn: str) -> Iterator[Trigger]:
    """Yield each event source mapping that reads from a queue."""
    request = {"EventSourceArn": queue_arn}
    while True:
        page = _call("ListEventSourceMappings", queue_arn, **request)
        for mapping in page.get("EventSourceMappings", ()):
            yield Trigger(
                id=mapping["UUID"],
                function_arn=mapping["FunctionArn"],
                reports_failures=bool(mapping.get("FunctionResponseTypes")),
                has_filters=bool(mapping.get("FilterCriteria", {}).get("Filters")),
                batch_size=mapping["BatchSize"],
                batching_window=mapping.get("MaximumBatchingWindowInSeconds", 0),
                max_concurrency=mapping.get("ScalingConfig", {}).get("MaximumConcurrency"),
            )
        if not page.get("NextMarker"):
            return
        request["Marker"] = page["NextMarker"]


def function(arn: str) -> Function:
    """Return the settings of the function, version or alias that has this ARN."""
    reply = _call("GetFunctionConfiguration", arn, FunctionName=arn)
    variables = reply.get("Environment", {}).get("Variables", {})
    partial_batch = variables.get("SQSJOBS_PARTIAL_BATCH")
    return Function(arn, reply["FunctionName"], reply["Timeout"], partial_batch)


def allows_recursion(function: Function) -> bool:
    """Return whether recursive loop detection is off for the function."""
    # The setting belongs to the whole function, and the ARN may name a version or an alias.
    reply = _call("GetFunctionRecursionConfig", function.arn, FunctionName=function.name)
    return reply.get("RecursiveLoop") == "Allow"


def reserved_concurrency(function: Function) -> int | None:
    """Return the function's reserved concurrency, or None if it has none."""
    reply = _call("GetFunctionConcurrency", function.arn, FunctionName=function.name)
    return reply.get("ReservedConcurrentExecutions")


def unreserved_concurrency(function: Function) -> int:
    """Return the concurrency shared by the functions of this region that reserve none."""
    reply = _call("GetAccountSettings", function.arn)
    return int(reply["AccountLimit"]["UnreservedConcurrentExecutions"])


def region_of(arn: str) -> str:
    """Return the region in an ARN."""
    return arn.split(":")[3]


def _call(action: str, arn: str, **request: str) -> dict[str, Any]:
    return clients.call("lambda", action, request, resource=arn, region=region_of(arn))
