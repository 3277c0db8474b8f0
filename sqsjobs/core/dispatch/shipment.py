"""Many parcels at once: past the features, and on to their queues in the background."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor

from sqsjobs.connections.sender import MessageSender, OutgoingMessage
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.send import PreparedJob
from sqsjobs.errors import SqsJobsError, Unavailable


class Shipment:
    def __init__(
        self, parcels: Sequence[PreparedJob], sender: MessageSender, pool: Executor
    ) -> None:
        """The pool needs a thread to spare, beside the courier's."""
        self._parcels, self._pool = parcels, pool
        self._admitted: set[int] = set()
        self._errors: dict[int, Exception] = {}
        self._store_error = sender.outage
        self._in_lanes(self._admit, range(len(parcels)))
        self.duplicates = len(parcels) - len(self._admitted) - len(self._errors)
        self._order = sorted(self._admitted | self._errors.keys())
        letters = [_outgoing(parcels[index], self._errors.get(index)) for index in self._order]
        self._sending = pool.submit(sender.deliver, letters)

    def finish(self) -> dict[int, Exception]:
        """Wait for the sends. Returns why each parcel that was not queued was not, by index."""
        errors = {self._order[place]: error for place, error in self._sending.result().items()}
        admitted = sorted(self._admitted)
        self._in_lanes(lambda i: send.tell_features(self._parcels[i], i not in errors), admitted)
        for index in admitted:
            if index not in errors:
                send.announce(self._parcels[index])  # listeners expect the caller's thread
        return errors

    def _admit(self, index: int) -> None:
        prepared = self._parcels[index]
        if self._store_error and _lane(prepared):  # or each would sit out the store's timeouts
            self._errors[index] = self._store_error
            return
        try:
            if send.admit(prepared):
                self._admitted.add(index)
        except SqsJobsError as error:
            self._errors[index] = error
            if isinstance(error, Unavailable):
                self._store_error = error

    def _in_lanes(self, step: Callable[[int], None], indexes: Iterable[int]) -> None:
        """Steps that wait on the store go side by side, but rivals keep their order."""
        lanes: defaultdict[str | None, list[int]] = defaultdict(list)
        for index in indexes:
            lanes[_lane(self._parcels[index])].append(index)
        for index in lanes.pop(None, ()):
            step(index)
        list(self._pool.map(lambda lane: list(map(step, lane)), lanes.values()))


def _lane(prepared: PreparedJob) -> str | None:
    return next(filter(None, (feature.lane(prepared) for feature in prepared.features)), None)


def _outgoing(prepared: PreparedJob, refusal: Exception | None) -> OutgoingMessage:
    entry = send.outgoing(prepared.queue, prepared.envelope, prepared.deduplication_id)
    return OutgoingMessage(prepared.connection, prepared.queue, entry, refusal)
