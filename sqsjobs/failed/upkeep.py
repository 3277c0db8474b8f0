"""Keeping failed jobs past SQS's retention, and giving redriven ones their second chance."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqsjobs import connections, stores
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import DAY, Connection, full_name
from sqsjobs.connections.sender import OutgoingMessage
from sqsjobs.core.definition import registry
from sqsjobs.core.execute import dead_letters
from sqsjobs.core.message import packing
from sqsjobs.core.message.envelope import UNREADABLE
from sqsjobs.errors import SqsJobsError
from sqsjobs.failed.record import FailedJob
from sqsjobs.failed.scan import Progress, Scan, app_queues, empty_among, sources_by_dead_letters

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
    """For the runtimes: hourly and by one of them where there is a store, else daily by each."""
    for queue in queues:
        if time.monotonic() < _next_sweep.get(queue, 0):
            continue
        _next_sweep[queue] = time.monotonic() + HOUR
        try:
            # Any of them may share this dead-letter queue, and the turn is taken for all.
            ours = [queue, *queues, *registry.queues()]
            scan = Scan(connection, connection.dead_letters(queue), ours, None)
            if scan.info.visible and _is_our_turn(queue, scan.queue):
                for error in _sweep(scan, cancelled).errors[:1]:
                    raise SqsJobsError(error)
        except SqsJobsError as error:
            log.warning("Failed jobs were not swept, and will expire unless they are. %s", error)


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
            elif job.job != UNREADABLE and job.envelope.redrives < 2:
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
