"""Pausing queues and restarting workers, through one store record that every worker reads."""

from collections.abc import Callable

from pydantic import Field

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs.connections.base import full_name
from sqsjobs.stores import keys
from sqsjobs.stores.records import StoredModel

READ_EVERY = 2
"""The seconds between one worker's reads of the record."""

_NEEDED_FOR = "Pausing or restarting"


class Controls(StoredModel):
    """What operators have asked of all workers.

    Do not add a field here: a worker of release 0.1 exits if this record has any other key.

    Attributes:
        paused: The full names of the queues that workers must not receive from.
        restarted_at: When a restart was last asked for, or 0.
    """

    paused: list[str] = Field(default_factory=list)
    restarted_at: float = 0


def read() -> Controls:
    """Return the current controls.

    Raises:
        StoreMissing: If there is no store. The other functions here raise it too.
        StoreError: If the store cannot be used now.
    """
    return Controls.read(stores.get(_NEEDED_FOR), keys.CONTROLS) or Controls()


def pause(queue: str) -> None:
    """Have workers stop receiving from a queue. Jobs that are running go on."""
    _update(lambda old: old.replace(paused=sorted({*old.paused, full_name(queue)})))


def resume(queue: str) -> None:
    """Have workers receive from a paused queue again."""
    _update(lambda old: old.replace(paused=sorted({*old.paused} - {full_name(queue)})))


def restart() -> None:
    """Have every worker finish its running jobs and exit, for its platform to start it again."""
    # The time must rise even if this machine's clock is behind the one that last set it.
    _update(lambda old: old.replace(restarted_at=max(clock.now(), old.restarted_at + 0.001)))


def _update(change: Callable[[Controls], Controls]) -> None:
    store = stores.get(_NEEDED_FOR)
    Controls.update(store, keys.CONTROLS, lambda old: change(old or Controls()), keys.CONTROLS_TTL)
