"""A circuit breaker for the whole fleet."""

from typing import Any

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.durations import Duration
from sqsjobs.core.execute.control_flow import TryAgain, Wait
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import JobTimeout
from sqsjobs.middleware import shared
from sqsjobs.stores.base import Key
from sqsjobs.workflows.identity import derive, key_text
from sqsjobs.workflows.outages import only_logged

Errors = type[BaseException] | tuple[type[BaseException], ...]


class ThrottlesExceptions:
    """After `limit` errors within `per` seconds, and no success, hold jobs back for `per` seconds.

    It covers the job's class or, given a `key`, all jobs with that key. The errors are not
    swallowed: each spends a try of the job that raised it.
    """

    def __init__(
        self,
        limit: int = 10,
        per: Duration = 600,
        *,
        key: shared.Name | None = None,
        on: Errors = (Exception, JobTimeout),
    ) -> None:
        self.limit, self.per, self.on = shared.count(limit, "limit"), shared.period(per, "per"), on
        self.key = None if key is None else key_text(key, "The key of a throttle")

    def __enter__(self) -> None:
        found = stores.get("ThrottlesExceptions").read(self._record())
        if found and found["errors"] >= self.limit and found["until"] > clock.now():
            raise Wait(found["until"] - clock.now())

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with only_logged("The run was not counted by ThrottlesExceptions."):
            if error is None:
                shared.update(self, self._record(), lambda _: None, self.per)
            elif isinstance(error.error if isinstance(error, TryAgain) else error, self.on):
                shared.update(self, self._record(), self._with_error, self.per)

    def _with_error(self, found: Any) -> Any:
        now = clock.now()
        errors = found["errors"] + 1 if found and found["until"] > now else 1
        begins = errors in (1, self.limit)  # the count, or the pause
        return {"errors": errors, "until": now + self.per if begins else found["until"]}

    def _record(self) -> Key:
        job = current_delivery.get().options.job_name if self.key is None else None
        return f"throttle:{derive(job, self.key)}", "-"
