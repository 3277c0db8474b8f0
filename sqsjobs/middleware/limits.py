"""What the limits share: checking arguments, choosing how long to wait, and updating a record."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqsjobs._util import clock, durations, job_timer
from sqsjobs._util.process_cache import once_per_process
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.errors import DefinitionError
from sqsjobs.stores.keys import Key

LONGEST_SLEEP_S = 1
SHORTEST_RECHECK_S = 30
LONGEST_RECHECK_S = 900  # SQS delays a message for no longer, so a longer wait saves no receive.
LOCAL_LOCKS = 256


def checked_count(value: object, name: str, most: int = 10**9) -> int:
    """Return the argument if it is a whole number from 1 to `most`, or raise DefinitionError."""
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise DefinitionError(f"{name} is {value!r}; give it a whole number from 1 to {most:,}.")
    return value


def checked_period(value: object, name: str) -> float:
    """Return the argument in seconds if it is longer than 0, or raise DefinitionError."""
    try:
        seconds = durations.seconds(value, name)
    except ValueError as error:
        raise DefinitionError(f"{error}.") from None
    if not seconds:
        raise DefinitionError(f"{name} is 0; give it a longer time.")
    return seconds


def may_sleep_until(delivery: Delivery) -> float:
    """Return the time until which a job may wait in its slot instead of on the queue.

    SQS delays by whole seconds, so a job that comes back on time may be a moment early. A job that
    is late may not sleep, or a backlog under one key would keep every worker asleep.
    """
    longest = min(LONGEST_SLEEP_S, delivery.options.timeout / 10)
    return min(clock.now() + longest, delivery.envelope.due_at + 2 * LONGEST_SLEEP_S)


def recheck_delay(delivery: Delivery) -> float:
    """Return how long a job waits when nobody knows how long it will be held back.

    The delay grows with the job's age, so a long wait takes few receives and a short one ends soon.
    """
    age = clock.now() - delivery.envelope.queued_at
    return min(max(age, SHORTEST_RECHECK_S), LONGEST_RECHECK_S) * random.uniform(0.5, 1)


@contextmanager
def one_thread_at_a_time(key: Key) -> Iterator[None]:
    """Enclose an update of a busy record, since all but one thread would lose the race for it."""
    with job_timer.paused(), _local_lock(hash(key) % LOCAL_LOCKS):
        yield


@once_per_process
def _local_lock(number: int) -> threading.Lock:
    return threading.Lock()
