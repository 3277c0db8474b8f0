"""The work that a Lambda function does each minute, in place of a worker's chores."""

import time
from typing import Any

from sqsjobs import connections
from sqsjobs.core import registry
from sqsjobs.failed.upkeep import sweep_if_due


def tick(seconds_left: float) -> dict[str, Any]:
    stop_at = time.monotonic() + seconds_left * 0.4  # the rest is for acting on what it found
    sweep_if_due(registry.queues(), connections.get(), lambda: time.monotonic() > stop_at)
    return {}
