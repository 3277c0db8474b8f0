"""What the limits have in common: their arguments, their waits, and a contended record."""

import random
import threading
from collections.abc import Callable
from typing import Any
from uuid import UUID

from sqsjobs import stores
from sqsjobs._util import clock, durations
from sqsjobs._util.process_cache import once_per_process
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import DefinitionError
from sqsjobs.stores.base import Key

LINGER = 1
LEAST_PATIENCE, MOST_PATIENCE = 30, 900  # a longer delay is received every 15 minutes anyway

Name = str | int | UUID


def count(value: object, name: str, most: int = 10**9) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise DefinitionError(f"{name} is {value!r}; give it a whole number from 1 to {most:,}.")
    return value


def period(value: object, name: str) -> float:
    try:
        if length := durations.seconds(value, name):
            return length
    except ValueError as error:
        raise DefinitionError(f"{error}.") from None
    raise DefinitionError(f"{name} is 0; give it a longer time.")


def lingers_until() -> float:
    """A job that is back for its turn may wait a moment in place, as SQS delays by whole seconds.

    One that is late may not, or a backlog under one key would keep every worker asleep.
    """
    delivery = current_delivery.get()
    longest = min(LINGER, delivery.options.timeout / 10)
    return min(clock.now() + longest, delivery.envelope.due_at + 2 * LINGER)


def patience() -> float:
    """How long a job stays away, when nobody knows how long what holds it will last.

    It grows with the job's age, so a long wait takes few receives and a short one ends soon.
    """
    age = clock.now() - current_delivery.get().envelope.queued_at
    return min(max(age, LEAST_PATIENCE), MOST_PATIENCE) * random.uniform(0.5, 1)


def update(user: object, key: Key, change: Callable[[Any], Any], ttl: float) -> Any:
    """This process's jobs take turns, since all but one of them would lose the race anyway."""
    with _turnstile(hash(key) % 256):
        return stores.get(type(user).__name__).update(key, change, ttl)


@once_per_process
def _turnstile(number: int) -> threading.Lock:
    return threading.Lock()
