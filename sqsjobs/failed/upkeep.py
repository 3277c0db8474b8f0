"""Keeping failed jobs past SQS's retention, and giving redriven ones their second chance."""

import time
from collections.abc import Callable, Sequence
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
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.scan import Progress, Scan, app_queues, empty_among, sources_by_dead_letters
from sqsjobs.operations import known_queues

HOUR = 3600
RENEW_AT = 2 / 7  # of the retention: 4 days of 14, so that a sweep once a week is enough

_next_sweep: dict[str, float] = {}


class Swept(NamedTuple):
    queue: str
    seen: int
    renewed: int
    requeued: int
    errors: list[str]
    complete: bool


def sweep(queues: Sequence[str] = (), progress: Progress | None = None) -> list[Swept]:
    connection = connections.get()
    places = sources_by_dead_letters(connection, queues or app_queues(connection))
    empty = empty_among(connection, places)
    return [
        Swept(full_name(queue), 0, 0, 0, [], complete=True)
        if queue in empty
        else _sweep(Scan(connection, queue, sources, progress), lambda: False)
        for queue, sources in places.items()
    ]


def sweep_if_due(
    queues: Sequence[str], connection: Connection, cancelled: Callable[[], bool]
) -> None:
    """Mark the queues that a runtime works on as the app's, and sweep all of the app's queues.

    With a store, one process sweeps each hour. Without, each process sweeps once a day.
    """
    now = time.monotonic()
    if all(now < _next_sweep.get(queue, 0) for queue in queues):
        return
    ours = queues
    try:
        known_queues.remember(connection, queues)
        ours = known_queues.merged(queues, known_queues.find(connection))
    except SqsJobsError as error:
        log.warning("The app's other queues were not swept, as they were not found. %s", error)
    # The longest wait comes first, so that a sweep which runs out of time skips others next time.
    for queue in sorted(ours, key=lambda queue: _next_sweep.get(queue, 0)):
        if now < _next_sweep.get(queue, 0) or cancelled():
            continue
        _next_sweep[queue] = now + HOUR
        try:
            # Any of them may share this dead-letter queue, and the turn is taken for all.
            scan = Scan(connection, connection.dead_letters(queue), [queue, *ours], None)
            if scan.info.visible and _is_our_turn(queue, scan.queue):
                errors = _sweep(scan, cancelled).errors
                if errors:
                    raise SqsJobsError(errors[0])
        except SqsJobsError as error:
            is_yet_to_be_made = isinstance(error, QueueNotFound) and queue not in queues
            if not is_yet_to_be_made:
                log.warning(
                    "Failed jobs were not swept, and will expire unless they are. %s", error
                )


def _is_our_turn(queue: str, dead_letters: str) -> bool:
    try:
        return stores.get("A sweep").claim((f"sweep:{full_name(dead_letters)}", "-"), HOUR - 60)
    except SqsJobsError:
        _next_sweep[queue] = time.monotonic() + DAY
        return True


def _sweep(scan: Scan, cancelled: Callable[[], bool]) -> Swept:
    with scan:
        jobs, old = scan.gather(cancelled), clock.now() - scan.info.retention * RENEW_AT
        redriven, ageing = [], []
        for job in jobs:
            if job.envelope.failure:
                if max(copy.sent_at for copy in job.copies) < old:
                    ageing.append(job)
            elif job.job != UNREADABLE and redrive.may_be_queued_again(job.envelope):
                redriven.append(job)
            elif job.job != UNREADABLE or job.copies[0].redriven_from:  # else it may not be ours
                ageing.append(job)
        unrenewed = scan.move(ageing, lambda job: _renewed(job, scan))
        unqueued = scan.move(redriven, _requeued)
    renewed, requeued = len(ageing) - len(unrenewed), len(redriven) - len(unqueued)
    errors = [str(error) for error in (unrenewed | unqueued).values()]
    return Swept(full_name(scan.queue), len(jobs), renewed, requeued, errors, scan.complete)


def _renewed(job: FailedJob, scan: Scan) -> OutgoingMessage:
    envelope = packing.refit(job.envelope.replace(failure=job.failure), job.connection, scan.queue)
    return OutgoingMessage(
        job.connection, scan.queue, dead_letters.dead_letter(scan.queue, envelope.dump())
    )


def _requeued(job: FailedJob) -> OutgoingMessage:
    # The core runs it alone the first time. The second, it fails it, hooks and all, without a run.
    return job.as_outgoing(job.envelope.replace(redrives=job.envelope.redrives + 1))
