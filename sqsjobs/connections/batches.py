"""Batch calls that SQS may carry out only in part."""

import random
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from sqsjobs.connections.base import Refusals
from sqsjobs.errors import ServiceError, Unavailable

T = TypeVar("T")

ATTEMPTS = 6


def insist(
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
