"""The outbox: jobs that are written in the app's own transaction, and the relay that sends them."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from sqsjobs import connections
from sqsjobs.connections.base import is_fifo, short_name
from sqsjobs.contrib.deferred import send_all
from sqsjobs.core import features, packing, registry
from sqsjobs.core.send import Parcel
from sqsjobs.envelope import Envelope
from sqsjobs.errors import (
    ConfigurationError,
    ServiceError,
    SqsJobsError,
    UnknownJob,
    UnreadableMessage,
)
from sqsjobs.job import Job
from sqsjobs.logs import log

TABLE = "sqsjobs_outbox"
ROWS_AT_ONCE = 200
RETRY_AFTER, RECONNECT_AFTER = 5, 1

Line = tuple[str, str | None]
"""A queue and a group. On a FIFO queue, nothing may overtake an earlier job of its line."""


class Row(NamedTuple):
    id: int
    queue: str
    payload: str
    deduplication_id: str | None


Send = Callable[[list[Row]], list[int]]
"""Given rows, returns the ids of those that are done with."""


class Choice(NamedTuple):
    except_ids: list[int]
    except_queues: list[str]
    newest: bool  # else the oldest


class Outbox(ABC):
    @abstractmethod
    def move(self, send: Send, choice: Choice) -> int:
        """Lock `ROWS_AT_ONCE` rows, send them and delete those that were sent.

        Returns how many it found. A second relay waits for the lock on the oldest, and so keeps
        their order. Among the newest it skips what is locked, or the two could deadlock.
        """


known: dict[object, Outbox] = {}  # the app's outboxes, each under what it was made from


def columns(parcel: Parcel) -> dict[str, Any]:
    """The job's row. It names no connection, since a URL may hold a password."""
    if parcel.connection is not connections.for_dispatch(parcel.options.connection):
        raise ConfigurationError(
            f"The outbox cannot keep dispatch(connection=...). Set `connection` on "
            f"{type(parcel.job).__name__}, or pass after_commit=False."
        )
    return {
        "queue": parcel.queue,
        "job": parcel.envelope.job,
        "payload": parcel.envelope.dump(),
        "deduplication_id": parcel.deduplication_id,
    }


class Relay:
    """A row that cannot be sent stays. It is passed over for a while, and holds up no other."""

    def __init__(self, outbox: Outbox) -> None:
        self.sent = 0
        self.stuck: dict[int, str] = {}  # their queues, by id
        self.error: SqsJobsError | None = None  # why the outbox could not be read last time
        self._outbox = outbox
        self._broken: set[Line] = set()
        self._stuck_at = self._failed_at = 0.0

    def step(self) -> bool:
        """Move some rows. False if there were none."""
        if self.error and time.monotonic() < self._failed_at + RECONNECT_AFTER:
            return False
        try:
            found, self.error = self._outbox.move(self._send, self._choice(newest=False)), None
            if found == ROWS_AT_ONCE:  # one tenant's burst must not hold up the jobs after it
                self._outbox.move(self._send_out_of_turn, self._choice(newest=True))
        except SqsJobsError as error:
            if str(error) != str(self.error):
                log.warning("An outbox cannot be read. %s", error)
            found, self.error, self._failed_at = 0, error, time.monotonic()
        return bool(found)

    def forgive(self) -> None:
        """Let the stuck rows be tried again, if it is time."""
        if time.monotonic() > self._stuck_at + RETRY_AFTER:
            self.stuck, self._broken = {}, set()

    def _choice(self, newest: bool) -> Choice:
        counts = Counter(self.stuck.values())
        down = [queue for queue, count in counts.items() if count >= ROWS_AT_ONCE]
        return Choice([id for id, queue in self.stuck.items() if queue not in down], down, newest)

    def _send_out_of_turn(self, rows: list[Row]) -> list[int]:
        return self._send([row for row in reversed(rows) if _may_overtake(row)])

    def _send(self, rows: list[Row]) -> list[int]:
        done: list[int] = []
        by_queue = attrgetter("queue")
        for queue, run in groupby(sorted(rows, key=by_queue), by_queue):
            errors = self._send_to_queue(ours := list(run))
            done += [row.id for row in ours if row.id not in errors]
            if errors:
                self._stuck_at = self._stuck_at if self.stuck else time.monotonic()
                self.stuck |= dict.fromkeys(errors, queue)
                first, text = min(errors), "%d job(s) for %s stay in the outbox. Row %d: %s"
                log.error(text, len(errors), short_name(queue), first, errors[first])
        self.sent += len(done)
        return done

    def _send_to_queue(self, rows: Sequence[Row]) -> dict[int, Exception]:
        errors: dict[int, Exception] = {}
        parcels: dict[int, Parcel] = {}
        lines: dict[int, Line] = {}
        for row in rows:
            try:
                envelope = Envelope.parse(row.payload)
                lines[row.id] = row.queue, envelope.group
                if lines[row.id] in self._broken:
                    raise ServiceError("An earlier job of its FIFO group was not queued.")
                parcels[row.id] = _parcel(row, envelope)
            except (SqsJobsError, UnknownJob, UnreadableMessage) as error:
                errors[row.id] = error
                self._hold_back(lines.get(row.id))
        ids = list(parcels)
        for index, refusal in send_all(list(parcels.values())).items():
            errors[ids[index]] = refusal
            self._hold_back(lines[ids[index]])
        return errors

    def _hold_back(self, line: Line | None) -> None:
        if line and is_fifo(line[0]):
            self._broken.add(line)


def _may_overtake(row: Row) -> bool:
    try:
        return not (is_fifo(row.queue) or _is_keyed(Envelope.parse(row.payload)))
    except UnreadableMessage:
        return False


def _is_keyed(envelope: Envelope) -> bool:
    """Whether it was unique or debounced at dispatch. Of those, the first or the last counts."""
    return bool({"unique", "debounce"} & set(envelope.uses or ()))


def _parcel(row: Row, envelope: Envelope) -> Parcel:
    if not (cls := registry.find(envelope.job)):
        raise UnknownJob(f"The relay knows no job named {envelope.job}. Deploy it here too.")
    options, job = registry.options_of(cls), Job.model_construct()  # the fields stay unread
    connection = connections.for_dispatch(options.connection)
    if not connection.shared:
        raise ConfigurationError("No worker reads this connection. Check SQSJOBS_CONNECTION.")
    if not _is_keyed(envelope):
        options = options._replace(unique_for=None, debounce=None)
    envelope = packing.keep_objects(envelope, connection)
    # The same at each try, so that a FIFO queue drops what a killed relay had already sent.
    token = row.deduplication_id or envelope.id
    attached = features.active(options, envelope.uses)
    return Parcel(job, options, envelope, connection, row.queue, False, token, attached)


def lacks_table(error: BaseException) -> bool:
    """Drivers share no error codes, but they word this much alike."""
    reason = _reason(error)
    return TABLE in reason and any(words in reason for words in ("no such table", "t exist"))


def unavailable(error: BaseException) -> str:
    return f"The database is unavailable: {_reason(error)}."


def _reason(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(". ")  # later lines may quote a row
