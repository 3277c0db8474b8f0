"""The faults of the Lambda functions that the queues feed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

from sqsjobs import settings
from sqsjobs.aws import lambda_api
from sqsjobs.aws.lambda_api import Function, Trigger
from sqsjobs.connections.base import full_name, is_fifo
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.core.definition import registry
from sqsjobs.errors import SqsJobsError
from sqsjobs.operations.doctor.findings import (
    Fault,
    Finding,
    aws_command_fix,
    examined,
    fault_of,
    until_error,
)
from sqsjobs.operations.doctor.queues import set_attributes_fix
from sqsjobs.operations.doctor.quotas import account_concurrency_faults

RESERVE = 10  # The most seconds that the handler keeps back, to store outcomes before its deadline.
ADVISED_VISIBILITY_FACTOR = 6  # AWS advises a visibility timeout of six times the function's.
LONGEST_VISIBILITY = 43_200


class MappedQueue(NamedTuple):
    """A queue, its visibility timeout, and the mapping by which it feeds a function."""

    connection: SqsConnection
    queue: str
    visibility: int
    trigger: Trigger


def examine_functions(queues: Sequence[tuple[SqsConnection, str]]) -> Iterator[Finding]:
    """Yield the findings for each Lambda function that one of the queues feeds."""
    # An app that runs only workers may lack permission to call Lambda, which is no fault.
    try:
        for arn, sources in _by_function(queues).items():
            function = lambda_api.function(arn)
            yield from examined("function", function.name, _faults(function, sources))
    except SqsJobsError as error:
        yield from examined("function", "Lambda", [fault_of(error, "unchecked")])


def _by_function(queues: Sequence[tuple[SqsConnection, str]]) -> dict[str, list[MappedQueue]]:
    found = defaultdict(list)
    for connection, queue in queues:
        try:
            attributes = connection.attributes(queue)
        except SqsJobsError:
            continue  # The queue's own findings report this.
        visibility = int(attributes["VisibilityTimeout"])
        for trigger in lambda_api.triggers(attributes["QueueArn"]):
            found[trigger.function_arn].append(MappedQueue(connection, queue, visibility, trigger))
    return found


def _faults(function: Function, sources: list[MappedQueue]) -> Iterator[Fault]:
    late = _jobs_short_of_time(function, {full_name(source.queue) for source in sources})
    needed = ceil(max(late.values())) + RESERVE if late else function.timeout
    if late:
        name = max(late, key=late.__getitem__)
        others = f" ({len(late) - 1} more job(s) are short of time too)" if len(late) > 1 else ""
        yield Fault(
            f"Its timeout is {function.timeout}s. {name} may run for {late[name]:g}s, "
            f"and storing its outcome needs up to {RESERVE}s more{others}.",
            f"Raise the function's timeout to {needed}s, lower the job's, "
            "or move the job to a queue that a worker takes.",
        )
    for source in sources:
        yield from _partial_batch_faults(function, source)
        yield from _mapping_faults(source, needed)
    # Each of these checks makes its own call, which a role may deny or an emulator may lack.
    yield from until_error(_recursion_faults(function), "unchecked")
    yield from until_error(_concurrency_faults(function, sources), "unchecked")


def _jobs_short_of_time(function: Function, queues: set[str]) -> dict[str, float]:
    """Return the timeout of each job on these queues that could outlast the function, by name."""
    jobs = {name: registry.options_of(job) for name, job in registry.jobs().items()}
    return {
        name: options.timeout
        for name, options in jobs.items()
        if full_name(options.queue or settings.current().queue) in queues
        and options.timeout + RESERVE > function.timeout
    }


def _recursion_faults(function: Function) -> Iterator[Fault]:
    if not lambda_api.allows_recursion(function):
        command = "lambda put-function-recursion-config"
        region = lambda_api.region_of(function.arn)
        yield Fault(
            "Recursive loop detection is on, so Lambda drops a job after about 16 retries, "
            "chain steps or 15-minute delays.",
            aws_command_fix(command, region, function_name=function.name, recursive_loop="Allow"),
        )


def _concurrency_faults(function: Function, sources: list[MappedQueue]) -> Iterator[Fault]:
    limits = [source.trigger.max_concurrency for source in sources]
    reserved = lambda_api.reserved_concurrency(function)
    if reserved is None:
        yield from account_concurrency_faults(function, limits)
    elif None in limits or reserved < sum(filter(None, limits)):
        yield Fault(
            f"Its reserved concurrency, {reserved}, is less than its mappings may ask for, "
            "and throttled jobs are dead-lettered without having run.",
            "Give each mapping a maximum concurrency, and reserve more than their sum, or none.",
        )


def _partial_batch_faults(function: Function, source: MappedQueue) -> Iterator[Fault]:
    # As in the handler, a value set in code overrides the function's environment. If neither has
    # one, this process's setting is the best guess at what the function's .env file says.
    partial_batch = settings.current().partial_batch
    if function.partial_batch and "partial_batch" not in settings.configured():
        partial_batch = settings.read("partial_batch", function.partial_batch)
    mapping = f"the mapping from {full_name(source.queue)}"
    if partial_batch and not source.trigger.reports_failures:
        yield Fault(
            f"SQSJOBS_PARTIAL_BATCH is true, but {mapping} lacks ReportBatchItemFailures, "
            "so Lambda deletes unfinished jobs.",
            _update(source, function_response_types="ReportBatchItemFailures"),
        )
    elif source.trigger.reports_failures and not partial_batch:
        yield Fault(
            f"SQSJOBS_PARTIAL_BATCH is not true, though {mapping} has ReportBatchItemFailures, "
            "so a job that waits counts as the function's error.",
            "Set SQSJOBS_PARTIAL_BATCH=true in the function's environment.",
        )


def _mapping_faults(source: MappedQueue, timeout: int) -> Iterator[Fault]:
    name = full_name(source.queue)
    trigger = source.trigger
    if source.visibility < timeout + trigger.batching_window:
        advised = min(
            ADVISED_VISIBILITY_FACTOR * timeout + trigger.batching_window, LONGEST_VISIBILITY
        )
        yield Fault(
            f"The visibility timeout of {name} is {source.visibility}s and a job may need "
            f"{timeout + trigger.batching_window}s on Lambda, so it could run twice at once.",
            set_attributes_fix(source.connection, source.queue, VisibilityTimeout=advised),
        )
    if trigger.has_filters:
        yield Fault(
            f"The mapping from {name} has a filter, and Lambda deletes the jobs that miss it.",
            _update(source, filter_criteria={}),
        )
    if is_fifo(name) and trigger.batch_size > 1:
        yield Fault(
            f"The mapping from {name} has a batch size of {trigger.batch_size}, "
            "so a job that waits uses up the receives of those behind it.",
            _update(source, batch_size=1),
        )


def _update(source: MappedQueue, **change: object) -> str:
    region = lambda_api.region_of(source.trigger.function_arn)
    return aws_command_fix(
        "lambda update-event-source-mapping", region, uuid=source.trigger.id, **change
    )
