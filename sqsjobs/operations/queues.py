"""Creating, measuring and emptying queues."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqsjobs import connections, settings, stores
from sqsjobs.connections.base import full_name, short_name
from sqsjobs.errors import AccessDenied, QueueNotFound, SqsJobsError
from sqsjobs.operations import controls, known_queues, resources


class Provisioned(NamedTuple):
    kind: str
    name: str
    created: bool


class Status(NamedTuple):
    queue: str
    waiting: int
    running: int
    delayed: int
    failed: int | None  # None: it has no dead-letter queue
    paused: bool


class Report(NamedTuple):
    rows: list[Status]
    problems: list[SqsJobsError]  # one for each queue that is missing or may not be read


def provision(queues: Sequence[str] = ()) -> Iterator[Provisioned]:
    """Create whatever is missing, and mark the queues as the app's."""
    current = settings.current()
    targets = [(current.connection, queue) for queue in queues] or known_queues.destinations()
    for connection, queue in targets:
        yield Provisioned("queue", full_name(queue), connections.get(connection).provision(queue))
    for name in dict.fromkeys(connection for connection, _ in targets):
        its_queues = [queue for connection, queue in targets if connection == name]
        known_queues.remember(connections.get(name), its_queues)
    if (where := stores.location()) not in ("none", "memory"):
        name = where.partition("://")[0]  # a URL may hold a password
        yield Provisioned("store", name, stores.get("Provisioning").provision())
    if bucket := connections.get().bucket():
        yield Provisioned("bucket", current.bucket, bucket.provision())
    for resource in resources.needed():
        yield Provisioned(resource.kind, resource.name, resource.create())


def status(queues: Sequence[str] = ()) -> Report:
    """Count what is on those queues, or on all of the app's.

    Raises:
        SqsJobsError: None of the queues can be read.
    """
    paused = []
    with suppress(SqsJobsError):  # the counts need no store
        paused = controls.read().paused
    report = Report(rows=[], problems=[])
    for queue in queues or known_queues.find(connections.get(), known_queues.REFRESH_EVERY):
        try:
            report.rows.append(measure(queue, paused))
        except (QueueNotFound, AccessDenied) as error:
            report.problems.append(error)
    if not report.rows:
        raise report.problems[0]
    return report


def measure(queue: str, paused: Collection[str] = ()) -> Status:
    connection = connections.get()
    info, failed = connection.describe(queue), None
    if info.dead_letters:
        dead = connection.describe(info.dead_letters)
        failed = dead.undelayed
    counts = info.visible, info.in_flight, info.delayed, failed
    return Status(short_name(queue), *counts, paused=full_name(queue) in paused)
