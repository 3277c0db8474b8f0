"""`ThrottlesExceptions`: a circuit breaker that all workers share."""

from collections.abc import Callable

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.durations import Duration
from sqsjobs._util.logs import log
from sqsjobs.core import ids
from sqsjobs.core.execute.control_flow import TryAgain, Wait
from sqsjobs.core.execute.decide import is_store_outage
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import JobTimeout, SqsJobsError
from sqsjobs.middleware import limits
from sqsjobs.stores import keys
from sqsjobs.stores.records import StoredModel

ErrorTypes = type[BaseException] | tuple[type[BaseException], ...]


class RecentErrors(StoredModel):
    """The errors since the last success."""

    errors: int
    until: float  # When the count is forgotten or, once it has reached the limit, the pause ends.


class ThrottlesExceptions:
    """After `limit` errors within `per` seconds, hold jobs back for `per` seconds.

    A success clears the count. The errors are not swallowed: each spends a try of the job that
    raised it. An error from sqsjobs' own store is not the job's fault, and is never counted.

    Args:
        limit: How many errors start the pause.
        per: Seconds or a timedelta. It is both the time for counting and the length of the pause.
        key: All jobs with this key share one count. Without a key, the job's class has its own.
        on: The exception classes that count.

    Raises:
        DefinitionError: An argument is not valid.

    Example:
        def middleware(self):
            return [ThrottlesExceptions(10, per=600, key=self.url, on=ConnectionError)]
    """

    def __init__(
        self,
        limit: int = 10,
        per: Duration = 600,
        *,
        key: ids.UserKey | None = None,
        on: ErrorTypes = (Exception, JobTimeout),
    ) -> None:
        self.limit = limits.checked_count(limit, "limit")
        self.per = limits.checked_period(per, "per")
        self.key = None if key is None else ids.key_text(key, "The key of a throttle")
        self.on = on

    def __enter__(self) -> None:
        recent = RecentErrors.read(stores.get("ThrottlesExceptions"), self._store_key())
        if recent and recent.errors >= self.limit and recent.until > clock.now():
            raise Wait(recent.until - clock.now())

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, TryAgain):
            error = error.error
        if error is None:
            self._update(lambda recent: None)
        elif isinstance(error, self.on) and not is_store_outage(error):
            self._update(self._with_one_more_error)

    def _with_one_more_error(self, recent: RecentErrors | None) -> RecentErrors:
        now = clock.now()
        if not recent or recent.until <= now:
            return RecentErrors(errors=1, until=now + self.per)
        errors = recent.errors + 1
        until = now + self.per if errors == self.limit else recent.until
        return recent.replace(errors=errors, until=until)

    def _update(self, change: Callable[[RecentErrors | None], RecentErrors | None]) -> None:
        key = self._store_key()
        try:
            with limits.one_thread_at_a_time(key):
                RecentErrors.update(stores.get("ThrottlesExceptions"), key, change, self.per)
        except SqsJobsError as error:  # The job has run, and this must not change how it ended.
            log.warning("The run was not counted by ThrottlesExceptions. %s", error)

    def _store_key(self) -> keys.Key:
        job_name = current_delivery.get().options.job_name if self.key is None else None
        return keys.exception_throttle(ids.derive(job_name, self.key))
