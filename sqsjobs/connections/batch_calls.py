"""Batch calls, of which SQS may carry out some entries and refuse others."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from sqsjobs._util.backoff import backoff_pauses
from sqsjobs.connections.base import BATCH, Connection, Refusals, SendEntry
from sqsjobs.errors import ServiceError, Unavailable

Entry = TypeVar("Entry")

MAX_ATTEMPTS = 6
PARALLEL_CALLS = 16


def retry_refused(
    call: Callable[[str, Sequence[Entry]], Refusals], queue: str, entries: Sequence[Entry]
) -> Refusals:
    """Make one batch call, and repeat it for the entries that were refused only for the moment.

    Returns:
        The error of each entry that was not carried out in the end, by its index.
    """
    errors: Refusals = {}
    pending = list(range(len(entries)))
    pauses = backoff_pauses(first=0.04, longest=1)
    for attempt in range(MAX_ATTEMPTS):
        if attempt:
            time.sleep(next(pauses))
        try:
            refused = call(queue, [entries[index] for index in pending])
        except ServiceError as error:
            # boto3 has already repeated a call that fails as a whole.
            return errors | dict.fromkeys(pending, error)
        errors = {index: error for index, error in errors.items() if index not in pending}
        errors |= {pending[position]: error for position, error in refused.items()}
        pending = [index for index in pending if isinstance(errors.get(index), Unavailable)]
        if not pending:
            break
    return errors


def send_one(connection: Connection, queue: str, entry: SendEntry) -> None:
    """Send one message, or raise the `ServiceError` that says why it was not sent."""
    refused = retry_refused(connection.send, queue, [entry])
    if refused:
        raise refused[0]


def in_batches(
    call: Callable[[str, Sequence[Entry]], Refusals], queue: str, entries: Sequence[Entry]
) -> Refusals:
    """Do as `retry_refused` for any number of entries, with several calls at once."""
    # This import is slow enough to show in a Lambda cold start, which seldom needs it.
    from concurrent.futures import ThreadPoolExecutor

    def call_for_batch(start: int) -> Refusals:
        refused = retry_refused(call, queue, entries[start : start + BATCH])
        return {start + index: error for index, error in refused.items()}

    with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
        results = pool.map(call_for_batch, range(0, len(entries), BATCH))
        return {index: error for refused in results for index, error in refused.items()}
