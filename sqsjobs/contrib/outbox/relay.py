"""Sending the rows that producers have left behind, for workers, the tick and `sqsjobs relay`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqsjobs import connections, settings
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.contrib.outbox import rows
from sqsjobs.contrib.outbox.rows import Row, StoredJob
from sqsjobs.contrib.outbox.sender import Sender, pages
from sqsjobs.contrib.outbox.table import ROWS_AT_ONCE, MissingTable, Search, Table
from sqsjobs.errors import SqsJobsError, UnreadableMessage
from sqsjobs.maintenance import tasks

LEFT_BEHIND_AFTER_SECONDS = 30
LOOK_EVERY_SECONDS = 5

# A row that 0.1 wrote names no endpoint. `sqsjobs dev` turns this off, since it might be real.
sends_rows_without_endpoint = True


class Database(ABC):
    """One of the app's databases, as seen by a process that did not write its rows."""

    # If this is False, a missing table is not an error: the app may never dispatch jobs here.
    needs_table = True

    @abstractmethod
    def use(self, work: Callable[[Table], None]) -> None:
        """Call `work` with the database's outbox."""

    def disconnect(self) -> None:  # noqa: B027
        """Close whatever belongs to this thread, which is about to end."""


@dataclass
class Result:
    """What happened in one pass over an outbox."""

    sent: int = 0
    stuck: int = 0  # These rows could not be sent.
    for_other_endpoints: int = 0
    error: SqsJobsError | None = None  # This is why the table could not be used.
    has_table: bool = True


class Relay:
    """Sends the rows of one database's outbox. It logs each problem once, not at every pass."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._was_unreadable = False
        self._logged: set[str] = set()

    def run(self, should_stop: Callable[[], bool], min_age: float = 0) -> Result:
        """Send every row for this endpoint that was dispatched at least `min_age` seconds ago."""
        result = Result()
        try:
            self.database.use(partial(self._send_rows, result, should_stop, min_age))
        except SqsJobsError as error:
            result.has_table = not isinstance(error, MissingTable)
            if result.has_table or self.database.needs_table:
                result.error = error
        if result.error and not self._was_unreadable:
            log.warning("An outbox cannot be read. %s", result.error)
        self._was_unreadable = result.error is not None
        return result

    def _send_rows(
        self, result: Result, should_stop: Callable[[], bool], min_age: float, table: Table
    ) -> None:
        sender = Sender(table, sends_rows_without_endpoint=sends_rows_without_endpoint)
        other_endpoints: dict[int, str] = {}

        def due_jobs(page: Sequence[Row]) -> list[StoredJob]:
            due = []
            for row in page:
                try:
                    job = rows.read(row)
                    if min_age and clock.now() - job.envelope.queued_at < min_age:
                        continue
                    if not sender.connection_for(job):
                        other_endpoints[row.id] = _destination(job)
                    elif row.id not in sender.errors:
                        due.append(job)
                except (SqsJobsError, UnreadableMessage) as error:
                    sender.errors[row.id] = error
            return due

        try:
            for page in pages(table, Search()):
                if should_stop():
                    break
                sender.send(due_jobs(page))
                if len(page) == ROWS_AT_ONCE:
                    # One tenant's burst must not hold up the jobs that came after it.
                    newest = table.read(Search(after_id=page[-1].id, newest_first=True))
                    sender.send([job for job in due_jobs(newest[::-1]) if not job.order_keys])
        finally:
            result.sent = len(sender.done)
            result.stuck = len(sender.errors)
            result.for_other_endpoints = len(other_endpoints)
        self._log_problems(sender.errors, set(other_endpoints.values()))

    def _log_problems(self, errors: dict[int, Exception], other_endpoints: set[str]) -> None:
        ids_by_reason: dict[str, list[int]] = {}
        for row_id, error in errors.items():
            ids_by_reason.setdefault(str(error), []).append(row_id)
        for reason, ids in ids_by_reason.items():
            if reason not in self._logged:
                log.error("%d job(s) stay in the outbox. Row %d: %s", len(ids), min(ids), reason)
        for endpoint in other_endpoints - self._logged:
            log.warning("The outbox has jobs for %s. Only a process there sends them.", endpoint)
        self._logged = {*ids_by_reason, *other_endpoints}


_finders: list[Callable[[], Sequence[Database]]] = []
_relays: dict[Database, Relay] = {}


def register(find_databases: Callable[[], Sequence[Database]]) -> None:
    """Have workers, the tick and `sqsjobs relay` look through an integration's databases.

    Args:
        find_databases: Returns the databases. Each must be hashable, and equal from call to call.
    """
    if find_databases not in _finders:
        _finders.append(find_databases)
    tasks.register(tasks.Task("outbox", LOOK_EVERY_SECONDS, send_left_behind))


def relays() -> list[Relay]:
    """Return a relay for each of the app's databases."""
    databases = [database for find in _finders for database in find()]
    return [_relays.setdefault(database, Relay(database)) for database in databases]


def is_in_use() -> bool:
    """Say whether the outbox is on. Under a test's fake, the app's database is left alone."""
    return settings.current().outbox and not connections.stand_in


def send_left_behind(should_stop: Callable[[], bool]) -> None:
    """Send the rows that their producers should have sent by now. This is the periodic task."""
    if not is_in_use():
        return
    for relay in relays():
        try:
            result = relay.run(should_stop, min_age=LEFT_BEHIND_AFTER_SECONDS)
        finally:
            relay.database.disconnect()
        if result.sent:
            log.info("Sent %d job(s) that were left in the outbox.", result.sent)


def _destination(job: StoredJob) -> str:
    if job.header is None:
        return "an endpoint that they do not name"
    return f"{job.header.endpoint} with the prefix {job.header.prefix!r}"
