"""What a `Ref` field needs from an ORM, and how a job ends when its row no longer exists."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqsjobs.core import extensions
from sqsjobs.core.execute.control_flow import Fail, SkipRun
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.extensions import Extension
from sqsjobs.errors import ModelMissing

KEY_PART_TYPES = (int, str, float)


class ModelLoader(ABC):
    """Turns one model's rows into keys, and keys back into rows.

    A key is a JSON value: the primary key, or a list if the primary key has several columns.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def key_of(self, row: Any) -> Any:
        """Return the row's key, or raise ValueError if no key would bring this row back."""

    @abstractmethod
    def check_key(self, key: Any) -> None:
        """Raise ValueError if the value is not a key of this model. This makes no query."""

    @abstractmethod
    def load(self, keys: Sequence[Any]) -> list[Any]:
        """Return the rows that exist, in any order. Raise ValueError if a key is not valid."""


class OwnRowMissing(ModelMissing):
    """A row of the job that is being built does not exist.

    `EndIfRowIsMissing` turns this into a plain `ModelMissing`. So if one job runs another with
    `dispatch_sync`, the inner job's missing row is an ordinary error to the outer job.
    """


class EndIfRowIsMissing(Extension):
    """Ends a job at once if one of its rows has been deleted, since no retry would find it."""

    @contextmanager
    def around_run(self, delivery: Delivery) -> Iterator[None]:
        try:
            yield
        except OwnRowMissing as missing:
            if delivery.options.delete_when_missing_models:
                raise SkipRun("missing_model") from None
            raise Fail(ModelMissing(str(missing))) from None

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[None]:
        return self.around_run(delivery)


def register() -> None:
    """Apply `EndIfRowIsMissing` to every job. Each integration calls this when it is set up."""
    extensions.register("missing_rows", EndIfRowIsMissing, lambda options: True)
