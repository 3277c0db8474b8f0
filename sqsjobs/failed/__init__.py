"""Failed jobs: the dead-letter queues, read and acted on.

SQS cannot peek, so each call is a scan, and its result says whether the scan saw everything.
"""

from sqsjobs.failed.actions import Found, find, forget, retry
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.upkeep import sweep

__all__ = ["FailedJob", "Found", "find", "forget", "retry", "sweep"]
