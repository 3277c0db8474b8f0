"""What the outbox needs from a database. Django and SQLAlchemy each implement it."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from sqsjobs.contrib.outbox.rows import Row
from sqsjobs.errors import ConfigurationError, Unavailable

T = TypeVar("T")

TABLE = "sqsjobs_outbox"
ROWS_AT_ONCE = 200


@dataclass(frozen=True)
class Search:
    """Which rows to read. With `texts` or `queues`, a row has to match at least one of them."""

    after_id: int = 0
    before_id: int | None = None
    texts: Sequence[str] = ()  # The payload contains one of these.
    queues: Sequence[str] = ()  # The queue's name ends with one of these.
    newest_first: bool = False


class Table(ABC):
    """The outbox of one database. Its methods raise `Unavailable` or `MissingTable`."""

    @abstractmethod
    def read(self, search: Search) -> list[Row]:
        """Return up to `ROWS_AT_ONCE` committed rows by id, whether or not they are locked."""

    @abstractmethod
    def existing(self, ids: Collection[int]) -> set[int]:
        """Return the ids whose rows are still there, whether or not they are locked."""

    @abstractmethod
    def lock(self, ids: Collection[int]) -> AbstractContextManager[list[Row]]:
        """Lock and give the rows that no other sender has locked, oldest first, without waiting.

        The locks last until the block ends or the process dies.
        """

    @abstractmethod
    def delete(self, ids: Collection[int]) -> None:
        """Delete rows, inside the block that has locked them."""

    def run_blocking(self, work: Callable[[], T]) -> T:
        """Do slow work between two queries. An async driver moves it off its event loop."""
        return work()


class MissingTable(ConfigurationError):
    """The database has no table for the outbox."""

    def __init__(self, fix: str) -> None:
        super().__init__(
            f"The outbox has no table. {fix} To send jobs without it, set SQSJOBS_OUTBOX=false."
        )


@contextmanager
def sqlite_lock(database_file: str) -> Iterator[bool]:
    """Try to become the only sender for a SQLite database, and give whether that worked.

    SQLite cannot lock rows, and a lock on the whole database would make the app wait for SQS. So
    senders lock an empty database beside it.
    """
    if not database_file:  # The database is in memory, so no other process can see it.
        yield True
        return
    try:
        lock = sqlite3.connect(f"{database_file}-outbox-lock", timeout=0)
    except sqlite3.Error as error:
        raise unavailable(error) from None
    with closing(lock):
        try:
            lock.execute("BEGIN IMMEDIATE")
            is_ours = True
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise unavailable(error) from None
            is_ours = False
        yield is_ours


def lacks_table(error: BaseException) -> bool:
    """Say whether a driver's error is about the missing table. Drivers share no error codes."""
    reason = _reason(error)
    wordings = ("no such table", "does not exist", "doesn't exist")
    return TABLE in reason and any(wording in reason for wording in wordings)


def unavailable(error: BaseException) -> Unavailable:
    """Turn a driver's error into ours."""
    return Unavailable(f"The database is unavailable: {_reason(error)}.")


def _reason(error: BaseException) -> str:
    # Only the first line is used, because later lines may quote a row.
    return str(error).partition("\n")[0].rstrip(". ")
