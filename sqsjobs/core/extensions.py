"""The points at which features attach to the core. Their table is in `sqsjobs/__init__.py`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

import sqsjobs
from sqsjobs.core.definition.options import Options

if TYPE_CHECKING:
    from sqsjobs.core.dispatch.send import PreparedJob
    from sqsjobs.core.execute.decide import Done, Failed
    from sqsjobs.core.execute.decode import Delivery
    from sqsjobs.core.message.envelope import Envelope

T = TypeVar("T")


class Extension:
    """Override what you need. Messages come twice and processes die, so be idempotent."""

    async def bridge(self) -> Callable[[Callable[[], Any]], Awaitable[Any]] | None:
        """How an awaited dispatch reaches the thread of the caller's transaction, if any."""
        return None

    def defer(self, prepared: PreparedJob, send: Callable[[], object]) -> bool:
        """Return True to take the dispatch over, and call `send` later or never."""
        return False

    def on_deferred(self, prepared: PreparedJob) -> None:
        """It will be sent later, perhaps elsewhere: note now whatever needs the job's fields."""

    def on_left_in_outbox(self, prepared: PreparedJob) -> None:
        """Its transaction has committed, and another process sends it. This one will not."""

    def lane(self, prepared: PreparedJob) -> str | None:
        """After `on_deferred`: what it contends for, if the next two steps wait on the store."""
        return None

    def before_send(self, prepared: PreparedJob) -> bool:
        """May replace `parcel.envelope`. Return False to drop the job as a duplicate."""
        return True

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        """Follows a `before_send` that returned True. Its errors are only logged."""

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        """Encloses building the job, its middleware and `handle()`. It may raise a signal."""
        return nullcontext()

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[object]:
        """Encloses building the job again and its `failed()`."""
        return nullcontext()

    def at_end(self, delivery: Delivery, outcome: Done | Failed) -> None:
        """The job is over, and its message not yet deleted. Called again after a ServiceError."""

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        """A failed job is about to be queued again, as the envelope that this returns."""
        return envelope


def active(options: Options, uses: Collection[str] | None) -> list[Extension]:
    """The features that the message names or that apply to such a job, in the table's order."""
    return [
        _load(path)
        for name, path, applies in sqsjobs.FEATURES
        if (uses and name in uses) or (applies and applies(options))
    ]


async def off_loop(dispatch: Callable[[], T]) -> T:
    """Make a dispatch for a coroutine, without blocking its loop."""
    import asyncio

    for feature in active(Options(), None):
        if bridge := await feature.bridge():
            result: T = await bridge(dispatch)
            return result
    return await asyncio.to_thread(dispatch)


def missing(uses: Collection[str]) -> set[str]:
    return set(uses) - {name for name, _, _ in sqsjobs.FEATURES}


@cache
def _load(path: str) -> Extension:
    feature: Extension = resolve_name(path)()
    return feature
