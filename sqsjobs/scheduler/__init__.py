"""Jobs that are dispatched by the clock."""

from sqsjobs.scheduler.table import Entry, entries, schedule
from sqsjobs.scheduler.ticks import Scheduler, Tick, run_due

__all__ = ["Entry", "Scheduler", "Tick", "entries", "run_due", "schedule"]
