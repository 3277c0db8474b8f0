"""Creating, measuring and emptying queues."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqsjobs import connections, settings, stores
from sqsjobs.connections.base import full_name, short_name
from sqsjobs.core import registry
from sqsjobs.errors import SqsJobsError
from sqsjobs.operations import controls, resources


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


def provision(queues: Sequence[str] = ()) -> Iterator[Provisioned]:
    """Create whatever is missing, and change nothing else."""
    current = settings.current()
    targets = [(current.connection, queue) for queue in queues] or registry.destinations()
    for connection, queue in targets:
        yield Provisioned("queue", full_name(queue), connections.get(connection).provision(queue))
    if (where := stores.location()) not in ("none", "memory"):
        name = where.partition("://")[0]  # a URL may hold a password
        yield Provisioned("store", name, stores.get("Provisioning").provision())
    if bucket := connections.get().bucket():
        yield Provisioned("bucket", current.bucket, bucket.provision())
    for resource in resources.needed():
        yield Provisioned(resource.kind, resource.name, resource.create())


def status(queues: Sequence[str] = ()) -> list[Status]:
    paused = []
    with suppress(SqsJobsError):  # the counts need no store
        paused = controls.read().paused
    return [measure(queue, paused) for queue in queues or registry.queues()]


def measure(queue: str, paused: Collection[str] = ()) -> Status:
    connection = connections.get()
    info, failed = connection.describe(queue), None
    if info.dead_letters:
        dead = connection.describe(info.dead_letters)
        failed = dead.undelayed
    counts = info.visible, info.in_flight, info.delayed, failed
    return Status(short_name(queue), *counts, paused=full_name(queue) in paused)
