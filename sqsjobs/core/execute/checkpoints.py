"""A job's checkpoint: a small value that one run leaves for the next.

It travels in the message, which is enough for retries, timeouts and deploys. It is also written to
the store, if there is one, so that it outlives a dead host. The store's errors never reach the job.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from pydantic_core import from_json, to_json

from sqsjobs import stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.message.envelope import Checkpoint
from sqsjobs.errors import PayloadError, SqsJobsError, StoreError, StoreMissing
from sqsjobs.stores import keys

MAX_BYTES = 16_384
_IS_CURRENT = "checkpoint is current"  # In `Delivery.cache`: the store need not be read again.


def read(delivery: Delivery) -> Any:
    """Return the value that was saved last, or None."""
    if _IS_CURRENT not in delivery.cache:
        with _store_is_optional():
            _take_stored_if_newer(delivery)
        delivery.cache[_IS_CURRENT] = True
    checkpoint = delivery.envelope.checkpoint
    return deepcopy(checkpoint.value) if checkpoint else None


def save(delivery: Delivery, value: Any) -> None:
    """Keep the value for the next run, or raise PayloadError if it is not small, plain JSON."""
    checkpoint = Checkpoint(clock.now(), _copy_through_json(value))
    delivery.envelope = delivery.envelope.replace(checkpoint=checkpoint)
    delivery.cache[_IS_CURRENT] = True
    delivery.keep_state()
    with _store_is_optional():
        record = [*checkpoint, delivery.envelope.queued_at]
        stores.get("A checkpoint").put(_key(delivery), record, keys.CHECKPOINT_TTL)


def forget(delivery: Delivery) -> None:
    """Remove the stored checkpoint of a job that is over. A failed job's record still has it."""
    if delivery.envelope.checkpoint:
        with suppress(SqsJobsError):  # The record expires, and a later dispatch ignores it.
            stores.get("A checkpoint").delete(_key(delivery))


def _take_stored_if_newer(delivery: Delivery) -> None:
    envelope = delivery.envelope
    record = stores.get("A checkpoint").read(_key(delivery))
    if not record:
        return
    saved_at, value, *queued_at = record  # 0.1 did not store the time of the dispatch.
    is_from_this_dispatch = queued_at[:1] in ([], [envelope.queued_at])
    is_newer = not envelope.checkpoint or saved_at >= envelope.checkpoint.saved_at
    if is_from_this_dispatch and is_newer:
        delivery.envelope = envelope.replace(checkpoint=Checkpoint(saved_at, value))


def _copy_through_json(value: Any) -> Any:
    with suppress(ValueError):
        text = to_json(value, ensure_ascii=True)
        copy = from_json(text)
        if copy == value and len(text) <= MAX_BYTES:
            return copy
    raise PayloadError(
        f"A checkpoint is up to {MAX_BYTES:,} bytes of plain JSON: "
        "text, numbers, booleans, None, lists and dicts with text keys."
    )


@contextmanager
def _store_is_optional() -> Iterator[None]:
    try:
        yield
    except StoreMissing:
        pass
    except StoreError as error:
        log.warning("This job's checkpoint does not outlive a crash. %s", error)


def _key(delivery: Delivery) -> keys.Key:
    return keys.checkpoint(delivery.envelope.id)
