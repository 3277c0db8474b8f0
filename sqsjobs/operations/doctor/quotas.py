"""The limits that AWS puts on an account or a queue, where they would hold jobs up."""

from collections.abc import Iterator, Sequence

from sqsjobs.aws import lambda_api
from sqsjobs.connections.base import Connection, is_fifo
from sqsjobs.connections.sqs import HIGH_THROUGHPUT_FIFO, SqsConnection
from sqsjobs.operations.doctor.findings import Fault
from sqsjobs.operations.doctor.queues import set_attributes_fix

# Lambda keeps this much concurrency unreserved in an account that has the usual quota.
USUAL_LEAST_UNRESERVED = 100


def fifo_throughput_faults(connection: Connection, queue: str) -> Iterator[Fault]:
    """Report a FIFO queue that is not in high-throughput mode."""
    if not (is_fifo(queue) and isinstance(connection, SqsConnection)):
        return
    if HIGH_THROUGHPUT_FIFO.items() <= connection.attributes(queue).items():
        return
    # This is only advice, because an app may need its deduplication to span the whole queue.
    yield Fault(
        "It is not in high-throughput mode, so SQS allows it 300 calls a second for each action. "
        "In that mode a deduplication_id counts only within its group.",
        set_attributes_fix(connection, queue, **HIGH_THROUGHPUT_FIFO),
        "advice",
    )


def account_concurrency_faults(
    function: lambda_api.Function, mapping_limits: Sequence[int | None]
) -> Iterator[Fault]:
    """Report an account that has too little concurrency for a function that reserves none.

    Args:
        function: The function.
        mapping_limits: The maximum concurrency of each of its mappings. None means no maximum.
    """
    available = lambda_api.unreserved_concurrency(function)
    wanted = sum(limit or USUAL_LEAST_UNRESERVED for limit in mapping_limits)
    if available < wanted:
        yield Fault(
            f"The account's unreserved concurrency, {available}, is less than the function's "
            "mappings may ask for, and throttled jobs are dead-lettered without having run.",
            "Ask for more concurrent executions of Lambda in Service Quotas, or give the mappings "
            f"maximum concurrencies that add up to less than {available}.",
        )
