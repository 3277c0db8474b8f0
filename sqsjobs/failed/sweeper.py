"""The sweep of the dead-letter queues.

SQS deletes a message when it reaches the queue's retention, so the sweep renews each old failed job
by sending a copy and deleting the original. It also queues again the jobs that SQS itself moved to
the dead-letter queue, as `core/execute/redrive.py` describes.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from sqsjobs import connections, stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import DAY, Connection, full_name
from sqsjobs.connections.sender import OutgoingMessage
from sqsjobs.core.execute import dead_letters, redrive
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import UNREADABLE
from sqsjobs.errors import QueueNotFound, SqsJobsError
from sqsjobs.failed.coverage import Coverage
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.scan import Progress, Scan, app_queues, empty_among, sources_by_dead_letters
from sqsjobs.operations import known_queues
from sqsjobs.stores import keys

SWEEP_EVERY_S = 3600
SWEEP_WITHOUT_STORE_EVERY_S = DAY
# This is 4 days of the usual 14, so a sweep once a week would be enough.
RENEW_AT_SHARE_OF_RETENTION = 2 / 7

# When this process is next to look at each queue, by `time.monotonic()`.
_next_sweep: dict[str, float] = {}


class Swept(NamedTuple):
    """What a sweep did on one dead-letter queue.

    Attributes:
        queue: The dead-letter queue's full name.
        seen: How many failed jobs it found.
        renewed: How many of them it sent again so that they do not expire.
        requeued: How many redriven jobs it put back on their queues.
        errors: The reason for each job that it could not renew or queue.
        complete: As for `Found`.
        held_elsewhere: As for `Found`.
    """

    queue: str
    seen: int
    renewed: int
    requeued: int
    errors: list[str]
    complete: bool
    held_elsewhere: bool


def sweep(queues: Sequence[str] = (), progress: Progress | None = None) -> list[Swept]:
    """Renew old failed jobs and queue redriven jobs again, now. Workers also do this by themselves.

    Args:
        queues: The queues whose dead-letter queues to sweep. The default is all of the app's.
        progress: As for `find`.

    Returns:
        One result for each dead-letter queue.

    Raises:
        SqsJobsError: As for `find`.

    Example:
        renewed = sum(result.renewed for result in sqsjobs.failed.sweep())
    """
    connection = connections.get()
    to_sweep = sources_by_dead_letters(connection, queues or app_queues(connection))
    empty = empty_among(connection, to_sweep)
    results = []
    for queue, sources in to_sweep.items():
        if queue in empty:
            result = Swept(full_name(queue), 0, 0, 0, [], complete=True, held_elsewhere=False)
        else:
            result = _sweep(Scan(connection, queue, sources, progress), lambda: False)
        results.append(result)
    return results


def sweep_if_due(
    queues: Sequence[str], connection: Connection, should_stop: Callable[[], bool]
) -> None:
    """Mark the queues that a runtime works on as the app's, and sweep all of the app's queues.

    With a store, one process sweeps each hour. Without, each process sweeps once a day.
    """
    now = time.monotonic()
    if all(now < _next_sweep.get(queue, 0) for queue in queues):
        return
    all_queues = queues
    try:
        known_queues.remember(connection, queues)
        all_queues = known_queues.merged(queues, known_queues.find(connection))
    except SqsJobsError as error:
        log.warning("The app's other queues were not swept, as they were not found. %s", error)
    # The most overdue queue comes first, so that sweeps which run out of time reach each in turn.
    for queue in sorted(all_queues, key=lambda queue: _next_sweep.get(queue, 0)):
        if now < _next_sweep.get(queue, 0) or should_stop():
            continue
        _next_sweep[queue] = now + SWEEP_EVERY_S
        try:
            # The lease covers the whole dead-letter queue, which any of the queues may share.
            scan = Scan(connection, connection.dead_letters(queue), [queue, *all_queues], None)
            # The count lacks only the last minute's failures, and those can wait for an hour.
            if scan.info.visible and _take_lease(queue, scan.queue):
                errors = _sweep(scan, should_stop).errors
                if errors:
                    raise SqsJobsError(errors[0])
        except SqsJobsError as error:
            is_not_provisioned_yet = isinstance(error, QueueNotFound) and queue not in queues
            if not is_not_provisioned_yet:
                log.warning(
                    "Failed jobs were not swept, and will expire unless they are. %s", error
                )


def _take_lease(queue: str, dead_letter_queue: str) -> bool:
    """Return whether this process is to sweep now. Without a store, every process does."""
    key = keys.sweep_lease(full_name(dead_letter_queue))
    try:
        return stores.get("A sweep").claim(key, keys.SWEEP_LEASE_TTL)
    except SqsJobsError:
        _next_sweep[queue] = time.monotonic() + SWEEP_WITHOUT_STORE_EVERY_S
        return True


def _sweep(scan: Scan, should_stop: Callable[[], bool]) -> Swept:
    with scan:
        jobs = scan.read_all(should_stop)
        renew_before = clock.now() - scan.info.retention * RENEW_AT_SHARE_OF_RETENTION
        to_renew = [job for job in jobs if _needs_renewal(job, renew_before)]
        to_requeue = [job for job in jobs if _needs_requeuing(job)]
        not_renewed = scan.move(to_renew, partial(_renewal_message, scan.queue))
        not_requeued = scan.move(to_requeue, _requeue_message)
    return Swept(
        queue=full_name(scan.queue),
        seen=len(jobs),
        renewed=len(to_renew) - len(not_renewed),
        requeued=len(to_requeue) - len(not_requeued),
        errors=[str(error) for error in (not_renewed | not_requeued).values()],
        complete=scan.coverage is Coverage.COMPLETE,
        held_elsewhere=scan.coverage is Coverage.HELD_ELSEWHERE,
    )


def _needs_requeuing(job: FailedJob) -> bool:
    # A message with no failure in it was put there by SQS, not by a worker.
    was_redriven = not job.envelope.failure
    return was_redriven and job.job != UNREADABLE and redrive.may_be_queued_again(job.envelope)


def _needs_renewal(job: FailedJob, renew_before: float) -> bool:
    if job.envelope.failure:
        return max(copy.sent_at for copy in job.copies) < renew_before
    if job.job == UNREADABLE:
        # Unless SQS names the queue that it came from, it may be another service's message.
        return bool(job.copies[0].redriven_from)
    # A redriven job that stays is renewed at once, which writes its failure into the message.
    return not _needs_requeuing(job)


def _renewal_message(queue: str, job: FailedJob) -> OutgoingMessage:
    envelope = packing.refit(job.envelope.replace(failure=job.failure), job.connection, queue)
    return OutgoingMessage(job.connection, queue, dead_letters.dead_letter(queue, envelope.dump()))


def _requeue_message(job: FailedJob) -> OutgoingMessage:
    return job.as_outgoing(redrive.queued_again(job.envelope))
