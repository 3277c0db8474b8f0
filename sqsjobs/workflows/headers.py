"""What is known of a batch as a whole. It changes a few times in the batch's life, not per job."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Self
from uuid import uuid4

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from sqsjobs._util import clock
from sqsjobs.connections.base import DAY
from sqsjobs.errors import PayloadError
from sqsjobs.stores.base import Key, contended
from sqsjobs.workflows.identity import derive
from sqsjobs.workflows.pages import Counts, store
from sqsjobs.workflows.parcels import Json

LIFE = 60 * DAY
KEPT = 7 * DAY  # once it has finished, unless it has failures to retry
MAX_CALLBACK_BYTES = 250_000
GLANCE = 0.25  # how old a large batch's header may be, when a member looks for a cancellation

_INDEX = "batches"
_glanced: dict[str, tuple[float, "Header"]] = {}


class Header(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    id: str
    name: str
    allow_failures: bool
    routing: dict[str, str]  # for the members that are added later
    created_at: float
    expires_at: float
    callbacks: list[str]  # those that it has, and that are not yet due
    owed: dict[str, tuple[str, float]] = {}  # those due but not sent: who is to send it, and since
    sealed: bool = False
    wide: bool = False  # it has pages in more than one folder
    cancelled_at: float = 0
    given_up: bool = False  # cancelled by hand, or before it was loaded: it can no longer succeed
    finished_at: float = 0
    counts: Counts | None = None  # the final ones, while nothing has changed them
    witness: str = ""  # a page that last showed that more is to come

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def owing(self, name: str, sender: str) -> Self:
        """With that callback due, if there is one and it never was before."""
        if name not in self.callbacks:
            return self
        rest = [other for other in self.callbacks if other != name]
        return self.replace(callbacks=rest, owed=self.owed | {name: (sender, clock.now())})

    def stops(self, retried_at: float) -> bool:
        """Whether a member is to be skipped. One that was retried since the cancellation is not."""
        return self.cancelled_at > retried_at


def create(id: str, about: Json, callbacks: Json) -> Header:
    """Or return the batch that has this id already, with the callbacks that it began with."""
    check_size(callbacks)
    if given := callbacks:
        callbacks = store().update(_key(id, "callbacks"), lambda old: old or given, LIFE + DAY)
    now = clock.now()
    header = Header(id=id, **about, created_at=now, expires_at=now + LIFE, callbacks=[*callbacks])
    for _ in contended():
        if _write(header, None):
            break
        if found := read(id):
            header = found
            break
    list_it(header)
    return header


def check_size(callbacks: Json) -> None:
    if (size := len(to_json(callbacks, ensure_ascii=True))) > MAX_CALLBACK_BYTES:
        raise PayloadError(
            f"What follows the batch takes {size:,} bytes, and the most is "
            f"{MAX_CALLBACK_BYTES:,}. Pass its callbacks, and the steps after it, keys to the data."
        )


def id_for(key: str) -> str:
    """The id of the batch that has this key, or the one that it is to have."""
    now, fresh = clock.now(), str(uuid4())

    def choose(known: Any) -> Any:
        # A batch that has expired leaves pages behind, so its id cannot be used again.
        if known and (now - known["at"] < KEPT or read(known["id"])):
            return known
        return {"id": fresh, "at": now}

    return str(store().update((f"batch-key:{derive(key)}", "-"), choose, LIFE + KEPT)["id"])


def read(id: str) -> Header | None:
    found = store().read(_key(id))
    return Header.model_validate(found) if found else None


def glance(id: str) -> Header | None:
    """`read`, for every member of a batch however large, without making the record a hot one."""
    at, known = _glanced.get(id, (0, None))
    if known and time.monotonic() - at < GLANCE:
        return known
    if (header := read(id)) and header.wide:
        if len(_glanced) > 100:
            _glanced.clear()
        _glanced[id] = time.monotonic(), header
    return header


def update(id: str, change: Callable[[Header], Header]) -> Header | None:
    """None if the batch has expired."""
    for _ in contended():
        if not (record := store().get(_key(id))):
            break
        new = change(old := Header.model_validate(record.value))
        if new == old:
            return old
        if _write(new, record.version):
            _glanced.pop(id, None)
            if new.expires_at != old.expires_at:
                list_it(new)
            return new
    return None


def callbacks(id: str) -> Json:
    return store().read(_key(id, "callbacks")) or {}


def list_it(header: Header) -> None:
    newest_first = f"{10**17 - int(header.created_at * 1e6):017}:{header.id}"
    store().put((_INDEX, newest_first), header.id, _ttl(header))


def listed() -> Iterator[str]:
    """The ids of the batches, newest first."""
    return (record.value for _, record in store().scan(_INDEX))


def _write(header: Header, expect: str | None) -> bool:
    value = header.model_dump(mode="json")
    return store().commit(_key(header.id), value, _ttl(header), expect).written


def _ttl(header: Header) -> float:
    return max(header.expires_at - clock.now(), 1)


def _key(id: str, name: str = "header") -> Key:
    return f"batch:{id}", name
