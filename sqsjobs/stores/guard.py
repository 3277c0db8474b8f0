"""What happens when the store refuses or hangs, for every back end.

Each request runs on a thread of its own while the caller waits for at most `TIME_LIMIT_S`. The
clients' own timeouts cannot do this: they are multiplied by retries, they leave out name lookups
and the wait for a pooled connection, and a query to a frozen PostgreSQL server has none.

A request that runs out of time opens the store's circuit breaker. From then on requests fail at
once, so jobs do not each wait in turn. One background thread probes the store, and closes the
breaker as soon as a probe ends in time. The first probe is made immediately, so a single lost
connection opens the breaker for about one round trip. An error that arrives in time never opens it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Generic, TypeVar

from sqsjobs._util.logs import log
from sqsjobs.errors import (
    AccessDenied,
    ConfigurationError,
    ServiceError,
    StoreDenied,
    StoreError,
    StoreUnavailable,
    Unavailable,
)

T = TypeVar("T")

TIME_LIMIT_S = 3.0
PROBE_PAUSE_S = 0.5
STAYS_OPEN_S = 10.0
"""How long the breaker stays open after the last timeout, whether a caller's or a probe's.

Probes renew this long before it ends, unless the process is suspended, as Lambda's is between
invocations. A process that resumes much later should not refuse requests on such old evidence.
"""

_WAIT_STEPS = 12
_abandoned: ContextVar[threading.Event] = ContextVar("sqsjobs.store_request_abandoned")


class StoreTimeout(StoreUnavailable):
    """A request to the store got no answer within the time limit."""


@contextmanager
def as_store_errors() -> Iterator[None]:
    """Raise any error from a back end as a `StoreError`, unless it is a `ConfigurationError`."""
    try:
        yield
    except (StoreError, ConfigurationError):
        raise
    except Unavailable as error:
        raise StoreUnavailable(str(error)) from None
    except AccessDenied as error:
        raise StoreDenied(str(error)) from None
    except ServiceError as error:
        raise StoreError(str(error)) from None
    except Exception as error:
        # The text of an unknown error is left out, because it may quote a stored value.
        raise StoreError(f"A request to the store failed with {type(error).__name__}.") from error


def call_with_time_limit(call: Callable[[], T]) -> T:
    """Return what `call` returns, or raise what it raises.

    Raises:
        StoreTimeout: If it has not ended after `TIME_LIMIT_S`. Its thread is left to end by itself.
    """
    request = _RequestThread(call)
    try:
        request.start()
    except RuntimeError:
        # Python starts no threads while it exits, and an `atexit` function may dispatch a job.
        return call()
    try:
        # If the whole process stalls, as when a job holds the GIL, the store is not to blame.
        # By waiting in short steps, a stall of any length uses up only one of them.
        for _ in range(_WAIT_STEPS):
            request.join(TIME_LIMIT_S / _WAIT_STEPS)
            if not request.is_alive():
                return request.result()
        raise StoreTimeout(f"The store did not answer within {TIME_LIMIT_S:g} seconds.")
    finally:
        request.abandoned.set()


def ends_in_time(call: Callable[[], object]) -> bool:
    """Return whether `call` ends within the time limit, be it with a result or with an error."""
    try:
        call_with_time_limit(call)
    except Exception as error:
        return not isinstance(error, StoreTimeout)
    return True


def stop_if_abandoned() -> None:
    """Raise if the caller of the request on this thread has stopped waiting for it.

    A back end calls this just before a step that cannot be undone. Otherwise a write that timed
    out could be made much later, over a newer one.
    """
    abandoned = _abandoned.get(None)
    if abandoned and abandoned.is_set():
        raise StoreTimeout("The request to the store was abandoned.")


class _RequestThread(threading.Thread, Generic[T]):
    """Runs one request. It is a daemon, so a request that hangs cannot keep the process alive."""

    def __init__(self, call: Callable[[], T]) -> None:
        super().__init__(name="sqsjobs-store-request", daemon=True)
        self.abandoned = threading.Event()
        self._call = call
        self._error: BaseException | None = None
        # The caller's context lets a tracing library attach the request to the current span.
        self._caller_context = copy_context()
        self._caller_context.run(_abandoned.set, self.abandoned)

    def run(self) -> None:
        try:
            self._value = self._caller_context.run(self._call)
        except BaseException as error:
            self._error = error

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value


def _start_daemon(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="sqsjobs-store-probe", daemon=True).start()


class CircuitBreaker:
    """Refuses requests from when one times out until a probe succeeds.

    Args:
        probe: Makes a request, and returns whether it ended in time.
        now: Returns the time in seconds, from a clock that never goes back.
        sleep: Waits for a number of seconds.
        start_thread: Runs a function in the background.
    """

    def __init__(
        self,
        probe: Callable[[], bool],
        now: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
        start_thread: Callable[[Callable[[], None]], None] = _start_daemon,
    ) -> None:
        self._probe = probe
        self._now = now
        self._sleep = sleep
        self._start_thread = start_thread
        self._lock = threading.Lock()
        self._open_until = 0.0
        self._is_probing = False

    def call(self, request: Callable[[], T]) -> T:
        """Make the request, unless the breaker is open.

        Raises:
            StoreUnavailable: At once, if the breaker is open.
        """
        if self._now() < self._open_until:
            raise StoreUnavailable("The store has stopped answering. Check its server and network.")
        try:
            return request()
        except StoreTimeout:
            self._open()
            raise

    def _open(self) -> None:
        with self._lock:
            self._open_until = self._now() + STAYS_OPEN_S
            if self._is_probing:
                return
            self._start_thread(self._probe_until_answered)
            self._is_probing = True
        log.warning("The store is not answering. Requests to it will fail at once until it does.")

    def _probe_until_answered(self) -> None:
        while not self._probe():
            self._open_until = self._now() + STAYS_OPEN_S
            self._sleep(PROBE_PAUSE_S)
        with self._lock:
            self._open_until = 0.0
            self._is_probing = False
        log.info("The store is answering again.")
