"""Batch calls that SQS may carry out only in part."""

import random
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from sqsjobs.connections.base import BATCH, Connection, Refusals, SendEntry
from sqsjobs.errors import ServiceError, Unavailable

T = TypeVar("T")

ATTEMPTS = 6
SENDERS = 16  # calls at once


def retry_refused(
    call: Callable[[str, Sequence[T]], Refusals], queue: str, entries: Sequence[T]
) -> Refusals:
    """Make one batch call, and repeat the entries refused for the moment. Returns what is left."""
    errors: Refusals = {}
    pending = list(range(len(entries)))
    for attempt in range(ATTEMPTS):
        if attempt:
            time.sleep(random.uniform(0.5, 1) * 0.02 * 2**attempt)
        try:
            refused = call(queue, [entries[index] for index in pending])
        except ServiceError as error:  # boto3 has already tried the whole call again
            return errors | dict.fromkeys(pending, error)
        errors = {index: error for index, error in errors.items() if index not in pending}
        errors |= {pending[place]: error for place, error in refused.items()}
        if not (pending := [index for index in pending if type(errors.get(index)) is Unavailable]):
            break
    return errors


def send_one(connection: Connection, queue: str, entry: SendEntry) -> None:
    for refusal in retry_refused(connection.send, queue, [entry]).values():
        raise refusal


def in_batches(
    call: Callable[[str, Sequence[T]], Refusals], queue: str, entries: Sequence[T]
) -> Refusals:
    """`insist` for any number of entries, several batches at once."""

    def one(start: int) -> Refusals:
        refused = retry_refused(call, queue, entries[start : start + BATCH])
        return {start + index: error for index, error in refused.items()}

    from concurrent.futures import ThreadPoolExecutor  # a Lambda cold start does without

    with ThreadPoolExecutor(SENDERS) as pool:
        results = pool.map(one, range(0, len(entries), BATCH))
        return {index: error for refused in results for index, error in refused.items()}
