"""What a running job can learn about itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import DAY, short_name
from sqsjobs.errors import ConfigurationError, PayloadError, ServiceError, StoreMissing

if TYPE_CHECKING:
    from sqsjobs.core.execute.decode import Delivery

MAX_CHECKPOINT = 16_384
CHECKPOINT_TTL = 15 * DAY

running: ContextVar[CurrentJob] = ContextVar("sqsjobs.current_job")


class CurrentJob:
    batch: Any = None  # the job's `Batch`, if it is a member of one

    def __init__(self, delivery: Delivery) -> None:
        self.delivery = delivery
        self._restored = False

    @property
    def id(self) -> str:
        """The same over all retries, so it serves as an idempotency key."""
        return self.delivery.envelope.id

    @property
    def queue(self) -> str:
        return short_name(self.delivery.message.queue)

    @property
    def group(self) -> str | None:
        return self.delivery.envelope.group or self.delivery.message.group

    @property
    def attempts(self) -> int:
        return self.delivery.envelope.failures + 1

    @property
    def stopping(self) -> bool:
        """The worker is shutting down. A long job should save its place and release itself."""
        return self.delivery.watch.stopping

    @property
    def checkpoint(self) -> Any:
        """What `save` was last given, in this run or an earlier one; else None."""
        if not self._restored:
            with _if_possible():
                stored = stores.get("A checkpoint").read(self._key)
                if stored and stored[0] >= (self.delivery.envelope.checkpoint or (0,))[0]:
                    self._keep((stored[0], stored[1]))
            self._restored = True
        return deepcopy((self.delivery.envelope.checkpoint or (0, None))[1])

    def save(self, value: Any) -> None:
        """Keep up to 16 KiB of JSON for the next run. With a store it outlives a crash too."""
        try:
            text = to_json(value, ensure_ascii=True)
            faithful = (copy := from_json(text)) == value
        except ValueError:
            faithful = False
        if not faithful or len(text) > MAX_CHECKPOINT:
            raise PayloadError(
                f"A checkpoint is up to {MAX_CHECKPOINT:,} bytes of plain JSON: "
                "text, numbers, booleans, None, lists and dicts with text keys."
            )
        self._keep(checkpoint := (clock.now(), copy))
        self._restored = True
        self.delivery.watch.saved(checkpoint)
        with _if_possible():
            stores.get("A checkpoint").put(self._key, checkpoint, CHECKPOINT_TTL)

    @property
    def _key(self) -> tuple[str, str]:
        return f"checkpoint:{self.id}", "-"

    def _keep(self, checkpoint: tuple[float, Any]) -> None:
        self.delivery.envelope = self.delivery.envelope.replace(checkpoint=checkpoint)


@contextmanager
def _if_possible() -> Iterator[None]:
    """The message carries the checkpoint too, so the store's trouble is not the job's failure."""
    try:
        yield
    except StoreMissing:
        pass
    except ServiceError as error:
        log.warning("This job's checkpoint does not outlive a crash. %s", error)


def current_job() -> CurrentJob:
    if current := running.get(None):
        return current
    raise ConfigurationError("No job is running here. Run it with dispatch() or dispatch_sync().")
