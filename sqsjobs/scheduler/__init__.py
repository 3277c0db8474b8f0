"""Jobs that are dispatched by the clock.

`table.py` holds the entries that the app declares, and `ticks.py` dispatches those that are due.
"""

from sqsjobs.scheduler.table import Entry, entries, schedule
from sqsjobs.scheduler.ticks import Scheduler, Tick, run_due

__all__ = ["Entry", "Scheduler", "Tick", "entries", "run_due", "schedule"]
