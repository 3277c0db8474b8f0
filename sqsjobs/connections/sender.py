"""Sending many messages: in batches, with several calls at once, and each FIFO group in order.

SQS may refuse one entry of a batch and take the next. So messages go out in rounds, and a round
holds at most one message of each FIFO group. Messages for standard queues all go in the first.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from sqsjobs.connections.base import BATCH, MAX_BYTES, Connection, SendEntry
from sqsjobs.connections.batch_calls import PARALLEL_CALLS, retry_refused
from sqsjobs.connections.fifo_order import FifoGroup, FifoOrder, fifo_group
from sqsjobs.errors import ServiceError, SqsJobsError, Unavailable


class OutgoingMessage(NamedTuple):
    """A message, and where it is to go."""

    connection: Connection
    queue: str
    entry: SendEntry
    # If this is set the message is not sent, and nor is any later one of its FIFO group.
    error: Exception | None = None

    @property
    def fifo_group(self) -> FifoGroup | None:
        return fifo_group(self.queue, self.entry.group)


Batch = dict[int, OutgoingMessage]
"""Messages for one call, by their index among all that are being sent."""


class MessageSender:
    """Sends messages on the threads of a pool. It remembers errors from one `send` to the next."""

    def __init__(self, pool: Executor) -> None:
        self.outage: Exception | None = None  # Once this is set, no more calls are made.
        self._pool = pool
        self._blocked_groups: dict[FifoGroup | None, Exception] = {}
        self._failed_calls_in_a_row = 0

    def send(self, messages: Sequence[OutgoingMessage]) -> dict[int, Exception]:
        """Send the messages. Return the error of each that was not sent, by its index."""
        errors: dict[int, Exception] = {}
        order = FifoOrder[int]()
        turn = [index for index, each in enumerate(messages) if order.add(each.fifo_group, index)]
        while turn:
            errors |= self._send_round({index: messages[index] for index in turn})
            next_turn = []
            for index in turn:
                group = messages[index].fifo_group
                if group and index in errors:
                    self._blocked_groups.setdefault(group, _error_for_later_jobs(errors[index]))
                next_turn.append(order.finish(group, index))
            turn = [index for index in next_turn if index is not None]
        return errors

    def _send_round(self, messages: Batch) -> dict[int, Exception]:
        errors: dict[int, Exception] = {}
        sendable: Batch = {}
        for index, message in messages.items():
            error = message.error or self._blocked_groups.get(message.fifo_group)
            if error:
                errors[index] = error
            else:
                sendable[index] = message
        for refused in self._pool.map(self._send_batch, _batches(sendable)):
            errors |= refused
        return errors

    def _send_batch(self, batch: Batch) -> dict[int, Exception]:
        if self.outage:
            return dict.fromkeys(batch, self.outage)
        indexes = list(batch)
        first = batch[indexes[0]]
        entries = [message.entry for message in batch.values()]
        refused: Mapping[int, Exception]
        try:
            refused = retry_refused(first.connection.send, first.queue, entries)
        except SqsJobsError as error:
            refused = dict.fromkeys(range(len(batch)), error)
        # One refused entry says nothing about the others. Many calls that fail whole are an outage.
        failed_whole = len(refused) == len(batch)
        self._failed_calls_in_a_row = self._failed_calls_in_a_row + 1 if failed_whole else 0
        if refused and self._failed_calls_in_a_row >= PARALLEL_CALLS:
            self.outage = next(iter(refused.values()))
        return {indexes[position]: error for position, error in refused.items()}


def _error_for_later_jobs(error: Exception) -> ServiceError:
    error_class = Unavailable if isinstance(error, Unavailable) else ServiceError
    return error_class("An earlier job of its FIFO group was not queued.")


def _batches(messages: Batch) -> Iterator[Batch]:
    """Split messages into calls: each for one queue, and within SQS's limits of count and size."""
    filling: defaultdict[object, Batch] = defaultdict(dict)
    sizes: Counter[object] = Counter()
    for index, message in messages.items():
        destination = (message.connection, message.queue)
        size = len(message.entry.body.encode())
        batch = filling.get(destination)
        if batch and (len(batch) == BATCH or sizes[destination] + size > MAX_BYTES):
            yield filling.pop(destination)
            sizes[destination] = 0
        filling[destination][index] = message
        sizes[destination] += size
    yield from filling.values()
