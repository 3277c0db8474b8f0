"""Leaving a job unrun."""

from collections.abc import Callable
from inspect import iscoroutinefunction

from sqsjobs.core.signals import Delete
from sqsjobs.errors import DefinitionError


class Skip:
    """Do not run the job if `when` is true, or returns true. It counts as done."""

    def __init__(self, when: bool | Callable[[], object]) -> None:
        if iscoroutinefunction(when):
            raise DefinitionError("Skip cannot await. Test it in handle() and call self.delete().")
        self.when = when

    def __enter__(self) -> None:
        if self.when() if callable(self.when) else self.when:
            raise Delete

    def __exit__(self, *error: object) -> None:
        pass
