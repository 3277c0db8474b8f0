"""The mark on a message whose job is over, but whose follow-ups are not all done.

The next delivery of such a message does only the follow-ups. The mark is under `uses`, so a worker
that is too old to know it does not run the job either.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, Self

from sqsjobs.core.execute.outcomes import NAMES, Cancelled, Done, Failed, FinalOutcome, Skipped
from sqsjobs.core.message.envelope import Count, Envelope, Failure, MessageState
from sqsjobs.errors import RecordedError
from sqsjobs.events import SkipReason


class SavedOutcome(MessageState):
    """A final outcome, and how far its follow-ups have come."""

    uses_key = "follow_up"

    outcome: Literal["done", "failed", "skipped", "cancelled"]
    skip_reason: SkipReason | None = None
    failure: Failure | None = None
    error_module: str = ""  # The module of the class that `failure.type` names.
    finished: tuple[str, ...] = ()  # The names of the follow-ups that are done.
    failed_hook_starts: Count = 0
    postponements: Count = 0

    @classmethod
    def describing(cls, outcome: FinalOutcome, failure: Failure | None) -> Self:
        """Return the mark for an outcome that has had no follow-up yet."""
        return cls(
            outcome=NAMES[type(outcome)],  # type: ignore[arg-type]
            skip_reason=outcome.reason if isinstance(outcome, Skipped) else None,
            failure=failure,
            error_module=type(outcome.error).__module__ if isinstance(outcome, Failed) else "",
        )

    def restore(self, envelope: Envelope) -> FinalOutcome:
        """Return the outcome that this describes."""
        if self.failure:
            return Failed(envelope, _rebuild_error(self.failure, self.error_module))
        if self.skip_reason:
            return Skipped(envelope, self.skip_reason)
        return Cancelled(envelope) if self.outcome == "cancelled" else Done(envelope)


def _rebuild_error(failure: Failure, module: str) -> BaseException:
    """Make an exception with the recorded class and text, so that `isinstance` works in `failed()`.

    The class is looked up among those that exist already. Nothing is imported because a message
    names it, and its `__init__` is not called, since its arguments are not known.
    """
    error: BaseException = RecordedError(f"{failure.type}: {failure.text}")
    for cls in _subclasses(BaseException):
        if (cls.__module__, cls.__name__) == (module, failure.type):
            with suppress(TypeError):  # A class written in C may insist on its arguments.
                error = cls.__new__(cls)
                error.args = (failure.text,)
            break
    # A class of the app's own may raise from `__getattr__`, which `add_note` would call.
    vars(error)["__notes__"] = [f"It was raised in an earlier process:\n{failure.traceback}"]
    return error


def _subclasses(cls: type[BaseException]) -> Iterator[type[BaseException]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
