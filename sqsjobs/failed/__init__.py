"""Listing, retrying and forgetting failed jobs, which are the messages on the dead-letter queues.

SQS cannot show a message without delivering it. So each call here makes a scan: it receives every
message, and makes them visible again at the end. Its result says whether it saw them all.

`actions` has `find`, `retry` and `forget`, and `selection` decides which jobs they apply to. `scan`
reads one queue, and `coverage` decides whether it missed anything. `record` and `masking` turn a
message into a `FailedJob`. `sweeper` keeps failed jobs from expiring.
"""

from sqsjobs.failed.actions import Found, find, forget, retry
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.sweeper import sweep

__all__ = ["FailedJob", "Found", "find", "forget", "retry", "sweep"]
