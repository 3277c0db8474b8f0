"""Dispatches that waited for a commit, and sending them together once it has come."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

from sqsjobs import connections, settings
from sqsjobs.connections.base import is_fifo
from sqsjobs.connections.batches import SENDERS
from sqsjobs.core import send
from sqsjobs.core.bulk import WINDOW_JOBS
from sqsjobs.core.courier import Courier, Letter
from sqsjobs.core.send import Parcel
from sqsjobs.errors import DispatchError, SqsJobsError

Line = tuple[str, str | None]
"""A queue and a group. On a FIFO queue, nothing may overtake an earlier job of its line."""


class Deferred(NamedTuple):
    parcel: Parcel
    send: Callable[[], object]

    def accept(self) -> None:
        """Call it on taking the dispatch over. By the commit, the job's rows may have changed."""
        for feature in self.parcel.features:
            feature.on_deferred(self.parcel)

    @property
    def is_real(self) -> bool:
        """Whether it is bound for a worker, and not for this process or a test's fake."""
        return self.parcel.connection.shared and not connections.stand_in

    @property
    def is_one_message(self) -> bool:
        return getattr(self.send, "func", None) is send.send_now

    @property
    def is_for_outbox(self) -> bool:
        return settings.current().outbox and self.is_real and self.is_one_message


def release(waiting: Sequence[Deferred]) -> None:
    """Send them all, in order. One that fails holds up no other, and is reported at the end."""
    refused: list[tuple[Parcel, Exception]] = []
    for together, run in groupby(waiting, lambda each: each.is_real and each.is_one_message):
        if together:
            parcels = [each.parcel for each in run]
            refused += [(parcels[index], error) for index, error in send_all(parcels).items()]
            continue
        for each in run:
            try:
                each.send()
            except Exception as error:
                refused.append((each.parcel, error))
    if refused:
        first, cause = refused[0]
        if not first.connection.shared:  # a job's own error propagates from the sync connection
            raise cause
        raise DispatchError(
            f"The transaction is committed, but {len(refused)} of its {len(waiting)} job(s) were "
            f"not queued (see this error's .jobs). The first is a {first.envelope.job}: {cause}",
            [parcel.job for parcel, _ in refused],
            [error for _, error in refused],
            iter(()),
        ) from cause


def send_all(parcels: Sequence[Parcel]) -> dict[int, Exception]:
    """Past the features and on to their queues, in batches. Returns the errors, by index."""
    errors: dict[int, Exception] = {}
    with ThreadPoolExecutor(SENDERS, "sqsjobs-send") as pool:
        courier, broken = Courier(pool), dict[Line, Exception]()
        for start in range(0, len(parcels), WINDOW_JOBS):
            window = dict(enumerate(parcels[start : start + WINDOW_JOBS], start))
            errors |= _send_window(window, courier, broken)
    return errors


def _send_window(
    parcels: dict[int, Parcel], courier: Courier, broken: dict[Line, Exception]
) -> dict[int, Exception]:
    errors: dict[int, Exception] = {}
    letters: dict[int, Letter] = {}
    for index, parcel in parcels.items():
        line = parcel.queue, parcel.envelope.group
        if error := broken.get(line) or courier.outage:
            errors[index] = error
            continue
        try:
            if send.admit(parcel):
                entry = send.outgoing(parcel.queue, parcel.envelope, parcel.deduplication_id)
                letters[index] = Letter(parcel.connection, parcel.queue, entry)
        except SqsJobsError as refusal:
            errors[index] = refusal
            if is_fifo(parcel.queue):
                broken[line] = refusal
    refused = courier.deliver(list(letters.values()))
    for place, index in enumerate(letters):
        send.conclude(parcels[index], queued=place not in refused)
        if place in refused:
            errors[index] = refused[place]
    return errors
