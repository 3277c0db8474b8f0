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
    examined,
    fault_of,
    run_aws,
    until_error,
)
from sqsjobs.operations.doctor.queues import setting
from sqsjobs.operations.doctor.quotas import account_concurrency_faults

RESERVE = 10  # the most that the handler keeps back, to store an outcome before the deadline
ADVISED_VISIBILITY = 6  # times the function's timeout
LONGEST_VISIBILITY = 43_200


class Source(NamedTuple):
    connection: SqsConnection
    queue: str
    visibility: int
    trigger: Trigger


def examine_functions(queues: Sequence[tuple[SqsConnection, str]]) -> Iterator[Finding]:
    # Those who run only workers may have no right to Lambda, or an endpoint that lacks it.
    try:
        for arn, sources in _by_function(queues).items():
            function = lambda_api.function(arn)
            yield from examined("function", function.name, _faults(function, sources))
    except SqsJobsError as error:
        yield from examined("function", "Lambda", [fault_of(error, "unchecked")])


def _by_function(queues: Sequence[tuple[SqsConnection, str]]) -> dict[str, list[Source]]:
    found = defaultdict(list)
    for connection, queue in queues:
        try:
            attributes = connection.attributes(queue)
        except SqsJobsError:
            continue  # reported with the queue
        visibility = int(attributes["VisibilityTimeout"])
        for trigger in lambda_api.triggers(attributes["QueueArn"]):
            found[trigger.function_arn].append(Source(connection, queue, visibility, trigger))
    return found


def _faults(function: Function, sources: list[Source]) -> Iterator[Fault]:
    late = _short_of_time(function, {full_name(source.queue) for source in sources})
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
    # Each takes a call of its own, which a role or an emulator may lack.
    yield from until_error(_recursion_faults(function), "unchecked")
    yield from until_error(_concurrency_faults(function, sources), "unchecked")


def _short_of_time(function: Function, queues: set[str]) -> dict[str, float]:
    jobs = {name: registry.options_of(job) for name, job in registry.jobs().items()}
    return {
        name: options.timeout
        for name, options in jobs.items()
        if full_name(options.queue or settings.current().queue) in queues
        and options.timeout + RESERVE > function.timeout
    }


def _recursion_faults(function: Function) -> Iterator[Fault]:
    if not lambda_api.allows_recursion(function):
        command, region = "lambda put-function-recursion-config", lambda_api.region_of(function.arn)
        yield Fault(
            "Recursive loop detection is on, so Lambda drops a job after about 16 retries, "
            "chain steps or 15-minute delays.",
            run_aws(command, region, function_name=function.name, recursive_loop="Allow"),
        )


def _concurrency_faults(function: Function, sources: list[Source]) -> Iterator[Fault]:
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


def _partial_batch_faults(function: Function, source: Source) -> Iterator[Fault]:
    # As in the handler, the app's code comes first. What we are set to stands in for a .env file.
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


def _mapping_faults(source: Source, timeout: int) -> Iterator[Fault]:
    name, trigger = full_name(source.queue), source.trigger
    if source.visibility < timeout + trigger.batching_window:
        advised = min(ADVISED_VISIBILITY * timeout + trigger.batching_window, LONGEST_VISIBILITY)
        yield Fault(
            f"The visibility timeout of {name} is {source.visibility}s and a job may need "
            f"{timeout + trigger.batching_window}s on Lambda, so it could run twice at once.",
            setting(source.connection, source.queue, VisibilityTimeout=advised),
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


def _update(source: Source, **change: object) -> str:
    region = lambda_api.region_of(source.trigger.function_arn)
    return run_aws("lambda update-event-source-mapping", region, uuid=source.trigger.id, **change)
