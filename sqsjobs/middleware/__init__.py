"""Context managers for a job's `middleware()`. A job that they hold back spends no try.

They run on the job's thread and never on the event loop, so they serve `async def` jobs as well.
"""

from sqsjobs.middleware.conditions import Skip, WaitWhile
from sqsjobs.middleware.overlapping import WithoutOverlapping
from sqsjobs.middleware.rates import RateLimited
from sqsjobs.middleware.throttles import ThrottlesExceptions

__all__ = ["RateLimited", "Skip", "ThrottlesExceptions", "WaitWhile", "WithoutOverlapping"]
