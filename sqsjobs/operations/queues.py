"""Creating queues and what goes with them, and counting their jobs."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqsjobs import connections, settings, stores
from sqsjobs.connections.base import full_name, short_name
from sqsjobs.errors import AccessDenied, QueueNotFound, SqsJobsError
from sqsjobs.operations import controls, known_queues, resources


class Provisioned(NamedTuple):
    """Something that `provision` looked for, and whether it had to be created."""

    kind: str
    name: str
    created: bool


class Status(NamedTuple):
    """A queue's counts, which on SQS may be a minute old, and whether it is paused."""

    queue: str
    waiting: int
    running: int
    delayed: int
    failed: int | None  # This is None if the queue has no dead-letter queue.
    paused: bool


class Report(NamedTuple):
    """The status of each queue, and an error for each that is missing or may not be read."""

    rows: list[Status]
    problems: list[SqsJobsError]


def provision(queues: Sequence[str] = ()) -> Iterator[Provisioned]:
    """Create whatever is missing, and mark the queues as the app's.

    This is a generator, which yields each queue, the store, the bucket and any other resource as
    soon as it is ready. By default it covers the queues that the code names.
    """
    current = settings.current()
    targets = [(current.connection, queue) for queue in queues] or known_queues.destinations()
    for connection, queue in targets:
        yield Provisioned("queue", full_name(queue), connections.get(connection).provision(queue))
    for name in dict.fromkeys(connection for connection, _ in targets):
        its_queues = [queue for connection, queue in targets if connection == name]
        known_queues.remember(connections.get(name), its_queues)
    store_location = stores.location()
    if store_location not in ("none", "memory"):
        name = store_location.partition("://")[0]  # The rest of a URL may hold a password.
        yield Provisioned("store", name, stores.get("Provisioning").provision())
    bucket = connections.get().bucket()
    if bucket:
        yield Provisioned("bucket", current.bucket, bucket.provision())
    for resource in resources.needed():
        yield Provisioned(resource.kind, resource.name, resource.create())


def status(queues: Sequence[str] = ()) -> Report:
    """Count what is on those queues, or on all of the app's.

    Raises:
        SqsJobsError: None of the queues can be read.
    """
    paused = []
    with suppress(SqsJobsError):  # The counts are still worth showing without a store.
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
    """Count a queue's jobs. `paused` holds the full names of the paused queues."""
    connection = connections.get()
    info = connection.describe(queue)
    return Status(
        queue=short_name(queue),
        waiting=info.visible,
        running=info.in_flight,
        delayed=info.delayed,
        failed=connection.describe(info.dead_letters).undelayed if info.dead_letters else None,
        paused=full_name(queue) in paused,
    )
