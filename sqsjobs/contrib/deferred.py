"""Dispatches that waited for a commit, and sending them together once it has come."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

from sqsjobs import connections, settings
from sqsjobs.connections.batch_calls import PARALLEL_CALLS
from sqsjobs.connections.sender import MessageSender
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.bulk import WINDOW_JOBS
from sqsjobs.core.dispatch.send import PreparedJob
from sqsjobs.core.dispatch.shipment import Shipment
from sqsjobs.errors import DispatchError


class Deferred(NamedTuple):
    prepared: PreparedJob
    send: Callable[[], object]

    def accept(self) -> None:
        """Call it on taking the dispatch over. By the commit, the job's rows may have changed."""
        for feature in self.prepared.features:
            feature.on_deferred(self.prepared)

    @property
    def is_real(self) -> bool:
        """Whether it is bound for a worker, and not for this process or a test's fake."""
        return self.prepared.connection.shared and not connections.stand_in

    @property
    def is_one_message(self) -> bool:
        return getattr(self.send, "func", None) is send.send_now

    @property
    def is_for_outbox(self) -> bool:
        return settings.current().outbox and self.is_real and self.is_one_message


def release(waiting: Sequence[Deferred]) -> None:
    """Send them all, in order. One that fails holds up no other, and is reported at the end."""
    refused: list[tuple[PreparedJob, Exception]] = []
    for together, run in groupby(waiting, lambda each: each.is_real and each.is_one_message):
        if together:
            parcels = [each.prepared for each in run]
            refused += [(parcels[index], error) for index, error in send_all(parcels).items()]
            continue
        for each in run:
            try:
                each.send()
            except Exception as error:
                refused.append((each.prepared, error))
    if refused:
        first, cause = refused[0]
        if not first.connection.shared:  # a job's own error propagates from the sync connection
            raise cause
        raise DispatchError(
            f"The transaction is committed, but {len(refused)} of its {len(waiting)} job(s) were "
            f"not queued (see this error's .jobs). The first is a {first.envelope.job}: {cause}",
            [prepared.job for prepared, _ in refused],
            [error for _, error in refused],
            iter(()),
        ) from cause


def send_all(parcels: Sequence[PreparedJob]) -> dict[int, Exception]:
    """Past the features and on to their queues, in batches. Returns the errors, by index."""
    errors: dict[int, Exception] = {}
    with ThreadPoolExecutor(PARALLEL_CALLS + 1, "sqsjobs-send") as pool:
        sender = MessageSender(pool)
        for start in range(0, len(parcels), WINDOW_JOBS):
            refused = Shipment(parcels[start : start + WINDOW_JOBS], sender, pool).finish()
            errors |= {start + index: error for index, error in refused.items()}
    return errors
