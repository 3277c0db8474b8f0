"""Dispatches that wait for a commit, and sending them together once it has come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from sqsjobs import connections, settings
from sqsjobs._util.logs import log
from sqsjobs.contrib.outbox import relay, rows
from sqsjobs.contrib.outbox.sender import Sender, send_in_bulk
from sqsjobs.contrib.outbox.table import ROWS_AT_ONCE, Table
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.errors import DispatchError, SqsJobsError, Unavailable

T = TypeVar("T")


@dataclass(eq=False)
class DeferredJob:
    """A job that waits for a commit.

    Attributes:
        prepared: The job.
        columns: The values for its row in the outbox, if it is to have one.
        table: The outbox that has its row, once that is written.
        row_id: The id of that row.
    """

    prepared: PreparedJob
    columns: dict[str, Any] | None = None
    table: Table | None = None
    row_id: int = 0

    def prepare_row(self) -> None:
        """Work out the job's row, if it is to have one. Call this at dispatch."""
        if settings.current().outbox and self.is_for_worker:
            self.columns = rows.columns(self.prepared)

    @property
    def needs_row(self) -> bool:
        """Whether it goes through the outbox. `prepare_row` decides that."""
        return self.columns is not None

    @property
    def is_for_worker(self) -> bool:
        """Whether it goes to a real queue, and not to this process or a test's fake."""
        return self.prepared.connection.shared and not connections.stand_in

    def leave_in_outbox(self) -> None:
        """Tell the job's owner, such as a batch, that another process will send its row."""
        if self.prepared.on_left_in_outbox:
            self.prepared.on_left_in_outbox()


@dataclass(frozen=True)
class _Refusal:
    deferred: DeferredJob
    error: Exception


def _call(work: Callable[[], T]) -> T:
    return work()


def send_after_commit(
    waiting: Sequence[DeferredJob], run_blocking: Callable[[Callable[[], Any]], Any] = _call
) -> None:
    """Send the jobs of a transaction that has committed. One that fails holds up no other.

    Args:
        waiting: The jobs, in the order in which they were dispatched.
        run_blocking: Runs slow work. An async session passes one that leaves its loop free.

    Raises:
        DispatchError: Some jobs were refused. A job that has a row is not refused by an outage.
    """
    refusals: list[_Refusal] = []
    for table, group in groupby(waiting, lambda deferred: deferred.table):
        jobs = list(group)
        if table is None:
            refusals += run_blocking(partial(_send_directly, jobs))
        else:
            refusals += _send_from_outbox(table, jobs)
    if not refusals:
        return
    first = refusals[0]
    if not first.deferred.prepared.connection.shared:
        raise first.error  # A job's own error propagates from the sync connection.
    text = (
        f"The transaction is committed, but {len(refusals)} of its {len(waiting)} job(s) were not "
        f"queued (see this error's .jobs). The first is a {first.deferred.prepared.envelope.job}: "
        f"{first.error}"
    )
    if all(refusal.deferred.table for refusal in refusals):
        text += "\nThey stay in the outbox until that is mended, so do not dispatch them again."
    refused_jobs = [refusal.deferred.prepared.job for refusal in refusals]
    errors = [refusal.error for refusal in refusals]
    raise DispatchError(text, refused_jobs, errors, iter(())) from first.error


def _send_directly(waiting: Sequence[DeferredJob]) -> list[_Refusal]:
    refusals = []
    for is_for_worker, group in groupby(waiting, lambda deferred: deferred.is_for_worker):
        jobs = list(group)
        if is_for_worker:
            errors = send_in_bulk([deferred.prepared for deferred in jobs])
            refusals += [_Refusal(jobs[index], errors[index]) for index in sorted(errors)]
            continue
        # The `sync` connection must run jobs in order, on the caller's thread.
        for deferred in jobs:
            try:
                send.send_now(deferred.prepared)
            except Exception as error:
                refusals.append(_Refusal(deferred, error))
    return refusals


def _send_from_outbox(table: Table, waiting: Sequence[DeferredJob]) -> list[_Refusal]:
    own_jobs = {deferred.row_id: deferred.prepared for deferred in waiting}
    sender = Sender(table, own_jobs, relay.sends_rows_without_endpoint)
    try:
        for start in range(0, len(waiting), ROWS_AT_ONCE):
            sender.send([_stored(deferred) for deferred in waiting[start : start + ROWS_AT_ONCE]])
    except SqsJobsError as error:
        log.warning("Jobs stay in the outbox, for a worker to send. %s", error)

    unsent = [deferred for deferred in waiting if deferred.row_id not in sender.done]
    for deferred in unsent:
        table.run_blocking(deferred.leave_in_outbox)
    refusals = []
    outages = []
    for deferred in unsent:
        reason = sender.errors.get(deferred.row_id)
        if isinstance(reason, Unavailable):
            outages.append(reason)
        elif reason is not None:
            refusals.append(_Refusal(deferred, reason))
    if outages:
        log.warning(
            "%d job(s) stay in the outbox, for a worker to send. %s", len(outages), outages[0]
        )
    return refusals


def _stored(deferred: DeferredJob) -> rows.StoredJob:
    assert deferred.columns is not None
    prepared = deferred.prepared
    payload = deferred.columns["payload"]
    return rows.read(rows.Row(deferred.row_id, prepared.queue, payload, prepared.deduplication_id))
