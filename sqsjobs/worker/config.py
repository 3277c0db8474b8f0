"""What `sqsjobs work` was asked to do."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def usable_cpus() -> int:
    """The CPUs that we may run on, within the container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


@dataclass(frozen=True, kw_only=True)
class Config:
    queues: tuple[str, ...]
    processes: int
    concurrency: int = 1
    defaults: dict[str, Any] = field(default_factory=dict)  # tries, backoff, timeout
    grace: float = 25
    lease: int = 60
    brief_polls: bool = False
    stop_when_empty: bool = False
    max_jobs: float = math.inf
    max_time: float = math.inf
    max_memory: int = 0  # bytes
    terminal: bool = False
