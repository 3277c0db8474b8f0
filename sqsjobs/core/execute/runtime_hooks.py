"""What the core asks of the runtime that called it. This plain one keeps no time."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqsjobs.core.execute.decode import Delivery
    from sqsjobs.events import JobSettled


class RuntimeHooks:
    stopping = False  # the runtime is shutting down
    patience = 0.0  # for how many seconds storing an outcome is tried again

    def running(self, delivery: Delivery) -> AbstractContextManager[object]:
        """Encloses the job's run, which may take `delivery.options.timeout`."""
        return nullcontext()

    def mourning(self, delivery: Delivery) -> AbstractContextManager[object]:
        """Encloses `failed()`. The failure is stored: if this never ends, delete the message."""
        return nullcontext()

    def wait_for(self, awaitable: Awaitable[object]) -> None:
        from sqsjobs._util.event_loop import Call

        Call(awaitable).wait()

    def saved(self, checkpoint: tuple[float, Any]) -> None:
        """The job saved a checkpoint, which must survive this run's being stopped."""

    def settled(self, event: JobSettled) -> None:
        """The run's outcome is stored."""
