"""Sending many messages: in batches by count and bytes, several at once, FIFO groups in order."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from sqsjobs.connections.base import BATCH, MAX_BYTES, Connection, SendEntry, is_fifo
from sqsjobs.connections.batch_calls import PARALLEL_CALLS, retry_refused
from sqsjobs.errors import ServiceError, SqsJobsError

_BEHIND = "An earlier job of its FIFO group was not queued."


class OutgoingMessage(NamedTuple):
    connection: Connection
    queue: str
    entry: SendEntry
    refusal: Exception | None = None  # set: it is not to be sent, nor anything behind it in line

    @property
    def line(self) -> tuple[str, str | None] | None:
        """The FIFO group in which it must keep its place, if any."""
        return (self.queue, self.entry.group) if is_fifo(self.queue) else None


Batch = dict[int, OutgoingMessage]


class MessageSender:
    def __init__(self, pool: Executor) -> None:
        self.outage: Exception | None = None  # once set, nothing more is tried
        self._pool = pool
        self._broken_lines: set[object] = set()
        self._failed_calls = 0

    def deliver(self, letters: Sequence[OutgoingMessage]) -> dict[int, Exception]:
        """Returns why each letter that was not sent was not, by index."""
        errors: dict[int, Exception] = {}
        for wanted in _rounds(letters):
            for index, letter in list(wanted.items()):
                if letter.refusal or letter.line in self._broken_lines:
                    errors[index] = letter.refusal or ServiceError(_BEHIND)
                    self._broken_lines.update(filter(None, [wanted.pop(index).line]))
            for refused in self._pool.map(self._send, _batches(wanted)):
                errors |= refused
                self._broken_lines.update(filter(None, (letters[i].line for i in refused)))
        return errors

    def _send(self, batch: Batch) -> dict[int, Exception]:
        if self.outage:
            return dict.fromkeys(batch, self.outage)
        indexes, (connection, queue, *_) = list(batch), next(iter(batch.values()))
        refused: Mapping[int, Exception]
        try:
            refused = retry_refused(
                connection.send, queue, [letter.entry for letter in batch.values()]
            )
        except SqsJobsError as error:
            refused = dict.fromkeys(range(len(batch)), error)
        # One refused entry is its own trouble. Calls that fail whole, again and again, are not.
        self._failed_calls = self._failed_calls + 1 if len(refused) == len(batch) else 0
        if refused and self._failed_calls >= PARALLEL_CALLS:
            self.outage = next(iter(refused.values()))
        return {indexes[place]: error for place, error in refused.items()}


def _rounds(letters: Sequence[OutgoingMessage]) -> list[Batch]:
    """SQS may refuse one entry and take the next, so a round has one job of each FIFO group."""
    rounds: defaultdict[int, Batch] = defaultdict(dict)
    places: Counter[object] = Counter()
    for index, letter in enumerate(letters):
        rounds[places[line := letter.line]][index] = letter
        places[line] += line is not None
    return list(rounds.values())


def _batches(letters: Batch) -> Iterator[Batch]:
    filling: defaultdict[object, Batch] = defaultdict(dict)
    sizes: Counter[object] = Counter()
    for index, letter in letters.items():
        to, size = letter[:2], len(letter.entry.body.encode())
        if to in filling and (len(filling[to]) == BATCH or sizes[to] + size > MAX_BYTES):
            yield filling.pop(to)
            sizes[to] = 0
        filling[to][index] = letter
        sizes[to] += size
    yield from filling.values()
