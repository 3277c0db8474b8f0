"""What a running job can learn about itself. It draws on the core and on the features alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sqsjobs.connections.base import short_name
from sqsjobs.core.execute import checkpoints
from sqsjobs.core.execute.delivery import Delivery, current_delivery
from sqsjobs.errors import ConfigurationError

if TYPE_CHECKING:
    from sqsjobs.workflows import Batch


class CurrentJob:
    """The job that is running, as `current_job()` returns it."""

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery

    @property
    def id(self) -> str:
        """The job's id. It is the same in every retry, so it serves as an idempotency key."""
        return self._delivery.envelope.id

    @property
    def queue(self) -> str:
        """The name of the queue that the job came from, without the prefix."""
        return short_name(self._delivery.message.queue)

    @property
    def group(self) -> str | None:
        """The job's FIFO group or tenant, if it has one."""
        return self._delivery.envelope.group or self._delivery.message.group

    @property
    def attempts(self) -> int:
        """The number of this try, starting at 1."""
        return self._delivery.attempts

    @property
    def stopping(self) -> bool:
        """Whether the worker is shutting down. A long job should then save and release itself."""
        return self._delivery.runtime.stopping

    @property
    def batch(self) -> Batch | None:
        """The batch of which the job is a member or a callback, or else None."""
        # An app that has no batches need not pay for importing them.
        from sqsjobs.workflows.batches.members import batch_of

        return batch_of(self._delivery)

    @property
    def checkpoint(self) -> Any:
        """What `save` was last given, in this run or an earlier one, or else None."""
        return checkpoints.read(self._delivery)

    def save(self, value: Any) -> None:
        """Keep a value for the job's next run, which finds it in `checkpoint`.

        It outlives a retry, a timeout and a deploy. With a store, it outlives a dead host too.

        Args:
            value: Up to 16 KiB of plain JSON: text, numbers, booleans, None, lists and dicts.

        Raises:
            PayloadError: The value is too large, or is not plain JSON.

        Example:
            job = current_job()
            for page in range(job.checkpoint or 0, self.pages):
                export(page)
                job.save(page + 1)
        """
        checkpoints.save(self._delivery, value)


def current_job() -> CurrentJob:
    """Return the job that is running in this thread or task.

    Raises:
        ConfigurationError: No job is running here.

    Example:
        def handle(self) -> None:
            charge(self.order_id, idempotency_key=current_job().id)
    """
    delivery = current_delivery.get(None)
    if delivery is None:
        raise ConfigurationError(
            "No job is running here. Run it with dispatch() or dispatch_sync()."
        )
    return CurrentJob(delivery)
