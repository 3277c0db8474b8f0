"""A batch's members, a few dozen to a record. Totals are counted from these and never added up.

Neighbours on the queue lie on different pages, and a large batch's pages in different folders, so
no record and no partition is hot. A member's state only rises, so a repeat changes nothing.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.stores.base import Key, Record, Store
from sqsjobs.workflows.identity import derive

FOLDERS = 16
PAGE_SIZE = 32
NARROW = 256  # so many of the loader's first members share one folder, read with one request
STRIPES = 64
LOADER = "loader"


class State(IntEnum):
    DEFERRED = 0  # it is sent if a transaction commits
    QUEUED = 1
    SKIPPED = 2
    FAILED = 3
    DONE = 4


PENDING = frozenset({State.DEFERRED, State.QUEUED})

Page = dict[str, int]


class Counts(NamedTuple):
    total: int
    done: int
    failed: int
    skipped: int


def store() -> Store:
    return stores.get("A batch")


def place(stream: str, position: int) -> str:
    """The page for the job at this position among those that one source adds."""
    if position < NARROW:
        number = position % (NARROW // PAGE_SIZE)
        if stream == LOADER:
            return f"0/{number}"
    else:
        number = (position // (STRIPES * PAGE_SIZE) + 1) * STRIPES + position % STRIPES
    name = derive(stream, number)[-12:]
    return f"{int(name, 16) % FOLDERS}/{name}"


def is_narrow(page: str) -> bool:
    return page.startswith("0/")


def seat(id: str) -> str:
    """A member's name on its page."""
    return id[-12:]


def read(batch: str, page: str) -> Page:
    return store().read(_key(batch, page)) or {}


def mark(batch: str, page: str, states: Mapping[str, int], until: float) -> tuple[Page, Page]:
    """Raise these seats to these states. Returns the page before and after."""
    before: Page = {}

    def rise(found: Page | None) -> Page:
        nonlocal before
        before = found or {}
        return before | {seat: max(new, before.get(seat, new)) for seat, new in states.items()}

    after = store().update(_key(batch, page), rise, max(until - clock.now(), 1))
    return before, after


def survey(batch: str, wide: bool) -> dict[str, Record]:
    return {
        f"{folder}/{name}": record
        for folder in range(FOLDERS if wide else 1)
        for name, record in store().scan(f"batch:{batch}:{folder}")
    }


def holds(page: Page, states: frozenset[State]) -> bool:
    return not states.isdisjoint(page.values())


def count(records: Iterable[Record]) -> Counts:
    found = Counter(state for record in records for state in record.value.values())
    return Counts(found.total(), found[State.DONE], found[State.FAILED], found[State.SKIPPED])


def _key(batch: str, page: str) -> Key:
    folder, _, name = page.partition("/")
    return f"batch:{batch}:{folder}", name
