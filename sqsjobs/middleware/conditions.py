"""Leaving a job unrun, for good or for now."""

from collections.abc import Callable
from inspect import iscoroutinefunction

from sqsjobs.core.execute.control_flow import SkipRun, Wait
from sqsjobs.errors import DefinitionError
from sqsjobs.middleware import shared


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
    """Do not run the job if `when` is true, or returns true. It counts as done."""

    def __enter__(self) -> None:
        if self._is_true():
            raise SkipRun("middleware")


class WaitWhile(_Condition):
    """Hold the job back for as long as `when` is true, or returns true. That spends nothing."""

    def __enter__(self) -> None:
        if self._is_true():
            raise Wait(shared.patience())
