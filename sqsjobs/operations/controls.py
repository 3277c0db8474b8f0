"""Pausing queues and restarting workers: one record in the store, which every worker reads."""

from collections.abc import Callable
from typing import NamedTuple

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.connections.base import full_name
from sqsjobs.stores.base import FOREVER

READ_EVERY = 2

_KEY = "controls", "-"
_NEEDED_FOR = "Pausing or restarting"


class Controls(NamedTuple):
    paused: list[str]  # full names
    restarted_at: float


def read() -> Controls:
    return Controls(**stores.get(_NEEDED_FOR).read(_KEY) or _NONE)


def pause(queue: str) -> None:
    _change(lambda old: old._replace(paused=sorted({*old.paused, full_name(queue)})))


def resume(queue: str) -> None:
    _change(lambda old: old._replace(paused=sorted({*old.paused} - {full_name(queue)})))


def restart() -> None:
    """Have every worker finish its running jobs and exit, for its platform to start it again."""
    _change(lambda old: old._replace(restarted_at=max(clock.now(), old.restarted_at + 0.001)))


def _change(change: Callable[[Controls], Controls]) -> None:
    store = stores.get(_NEEDED_FOR)
    store.update(_KEY, lambda old: change(Controls(**old or _NONE))._asdict(), FOREVER)


_NONE = Controls([], 0)._asdict()
