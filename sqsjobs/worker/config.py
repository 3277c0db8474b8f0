"""What `sqsjobs work` was asked to do. The manual's page on the worker explains each flag."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Config:
    queues: tuple[str, ...]  # In order of priority.
    processes: int
    concurrency: int = 1
    defaults: dict[str, Any] = field(default_factory=dict)  # For tries, backoff and timeout.
    grace: float = 25
    lease: int = 60
    brief_polls: bool = False  # This makes for a quick exit, at the price of more requests.
    stop_when_empty: bool = False
    max_jobs: float = math.inf
    max_time: float = math.inf
    max_memory: int = 0  # In bytes. 0 means no limit.
    terminal: bool = False
    runs_schedule: bool = False

    @property
    def slots(self) -> int:
        """How many jobs can run at once."""
        return self.processes * self.concurrency


def usable_cpus() -> int:
    """Return the number of CPUs that this process may run on, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1
