"""Middleware that skips a job, or holds it back, on a condition of the user's."""

from collections.abc import Callable
from inspect import iscoroutinefunction

from sqsjobs.core.execute.control_flow import SkipRun, Wait
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import DefinitionError
from sqsjobs.middleware import limits


class _Condition:
    def __init__(self, when: bool | Callable[[], object]) -> None:
        if iscoroutinefunction(when):
            name = type(self).__name__
            raise DefinitionError(f"{name} cannot await. Give it a value, or a plain function.")
        self.when = when

    def __exit__(self, *error: object) -> None:
        pass

    def _is_true(self) -> bool:
        return bool(self.when() if callable(self.when) else self.when)


class Skip(_Condition):
    """Do not run the job if a condition is true. Its chain goes on, and its batch counts it done.

    Args:
        when: A value, or a function of no arguments that returns one.

    Raises:
        DefinitionError: `when` is an `async def` function.

    Example:
        def middleware(self):
            return [Skip(lambda: is_unsubscribed(self.email))]
    """

    def __enter__(self) -> None:
        if self._is_true():
            raise SkipRun("middleware")


class WaitWhile(_Condition):
    """Hold the job back for as long as a condition is true. It spends no try.

    The job asks again after about as long as it has been queued, from 15 seconds to 15 minutes.

    Args:
        when: A value, or a function of no arguments that returns one.

    Raises:
        DefinitionError: `when` is an `async def` function.

    Example:
        def middleware(self):
            return [WaitWhile(lambda: is_paused(self.tenant))]
    """

    def __enter__(self) -> None:
        if self._is_true():
            raise Wait(limits.recheck_delay(current_delivery.get()))
