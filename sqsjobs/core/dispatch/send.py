"""Sending one prepared job, and the steps before and after a send that `bulk.py` shares."""

import time
from collections.abc import Iterable, Iterator
from uuid import uuid4

from sqsjobs import events
from sqsjobs._util import clock, job_timer
from sqsjobs._util.backoff import backoff_pauses
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, SendEntry, is_fifo, short_name
from sqsjobs.connections.batch_calls import send_one
from sqsjobs.core import extensions
from sqsjobs.core.dispatch import transactions
from sqsjobs.core.dispatch.prepared import PreparedJob, Receipt, Status
from sqsjobs.core.extensions import AskAgain, Extension
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import SqsJobsError


def dispatch(prepared: PreparedJob) -> Receipt:
    """Send the job now, or after the commit if the caller is in a transaction."""
    status = "deferred" if transactions.defer(prepared) else send_now(prepared)
    return Receipt(prepared.envelope.id, status)


def send_now(prepared: PreparedJob) -> Status:
    """Send the job, whatever transaction is open, unless an extension drops it."""
    for _ in ask_again_rounds():
        try:
            if not before_send(prepared):
                return "duplicate"
            break
        except AskAgain:
            continue
    queued = False
    try:
        send_envelope(
            prepared.connection, prepared.queue, prepared.envelope, prepared.deduplication_id
        )
        queued = True
    finally:
        after_send(prepared, queued)
    announce_queued(prepared)
    return "queued"


def ask_again_rounds() -> Iterator[None]:
    """Yield for each round of asking the extensions, without end, and pause between rounds."""
    for pause in backoff_pauses(0.01, 0.5):
        yield
        with job_timer.paused():
            time.sleep(pause)


def before_send(prepared: PreparedJob, earlier: PreparedJob | None = None) -> bool:
    """Ask each extension whether to send the job. If this returns True, call `after_send`."""
    agreed: list[Extension] = []
    for extension in extensions_of(prepared):
        agrees = False
        try:
            agrees = extension.before_send(prepared, earlier)
        finally:
            if not agrees:
                _tell_after_send(agreed, prepared, queued=False)
        if not agrees:
            return False
        agreed.append(extension)
    return True


def after_send(prepared: PreparedJob, queued: bool) -> None:
    """Tell each extension whether the job was queued."""
    _tell_after_send(extensions_of(prepared), prepared, queued)


def announce_queued(prepared: PreparedJob) -> None:
    """Tell the job's owner and the listeners that it is queued. They expect the caller's thread."""
    if prepared.on_queued:
        prepared.on_queued()
    envelope = prepared.envelope
    events.emit(events.JobQueued(envelope.id, envelope.job, short_name(prepared.queue), attempts=0))


def extensions_of(prepared: PreparedJob) -> list[Extension]:
    """Return the extensions that apply to the job, outermost first."""
    return list(extensions.for_job(prepared.options, prepared.envelope.uses).values())


def send_envelope(
    connection: Connection, queue: str, envelope: Envelope, deduplication_id: str | None = None
) -> None:
    """Put one envelope on a queue, with no extension and no event."""
    envelope = packing.keep_objects(envelope, connection)
    send_one(connection, queue, entry_for(queue, envelope, deduplication_id))


def entry_for(queue: str, envelope: Envelope, deduplication_id: str | None = None) -> SendEntry:
    """Return what a connection needs in order to put the envelope on that queue."""
    if is_fifo(queue):
        # SQS drops a repeated deduplication id even when the first message is long gone, so the
        # job's own id will not do: a failed job that is retried would be dropped.
        group = envelope.group or short_name(queue)
        return SendEntry(envelope.dump(), 0, group, deduplication_id or str(uuid4()))
    return SendEntry(envelope.dump(), max(envelope.due_at - clock.now(), 0), envelope.group)


def _tell_after_send(told: Iterable[Extension], prepared: PreparedJob, queued: bool) -> None:
    for extension in reversed(list(told)):
        try:
            extension.after_send(prepared, queued)
        except SqsJobsError as error:
            log.warning("After sending %s: %s", prepared.envelope.job, error)
