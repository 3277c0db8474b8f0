"""Which queues are the app's.

The code names some, in job classes and in the schedule. Others are named only at dispatch, so
`provision`, the workers and the Lambda tick put a mark on each queue that they are given. The
connection keeps the marks, so no store is needed.

Commands delete failed jobs on these queues, so another app's queue must never be among them. A mark
therefore says whose it is: the app's prefix and default queue, which must both be ours, and the
top-level packages of its jobs. The packages tell apart two apps that left both settings alone. A
process that has loaded no jobs knows no packages, and then the two settings decide.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sqsjobs import scheduler, settings
from sqsjobs._util.logs import log
from sqsjobs._util.process_cache import once_per_configuration
from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.connections.base import Connection, full_name, short_name
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError, ServiceError, Unavailable

REFRESH_EVERY = 30
"""The seconds for which a view that redraws itself may reuse a reading of the marks."""


class _Reading(NamedTuple):
    at: float
    queues: list[str]


_last_readings: Callable[[], dict[Connection, _Reading]] = once_per_configuration(dict)


def destinations() -> list[tuple[str, str]]:
    """Return each connection and queue that a job class or the schedule names, default first."""
    current = settings.current()
    found = registry.destinations()
    for entry in scheduler.entries():
        options = registry.options_of(type(entry.job))
        connection = entry.routing.get("connection") or options.connection or current.connection
        try:
            queue = queue_reference(entry.routing.get("queue") or options.queue or current.queue)
        except ValueError as error:
            raise ConfigurationError(f"In the schedule of {entry.name}, {error}.") from None
        found.append((connection, queue))
    return list(dict.fromkeys(found))


def named() -> list[str]:
    """Return the queues on the default connection that a job class or the schedule names."""
    default = settings.current().connection
    return [queue for connection, queue in destinations() if connection == default]


def find(connection: Connection, max_age: float = 0) -> list[str]:
    """Return the queues that the code names, and then those that were provisioned or worked on.

    Args:
        connection: The default connection.
        max_age: For how many seconds an earlier reading of the marks is good enough.

    Returns:
        Each queue once. A role that may not read the marks gets only the named ones.

    Raises:
        Unavailable: The marks cannot be read just now.
    """
    reading = _last_readings().get(connection)
    if reading is None or time.monotonic() - reading.at >= max_age:
        marks = _read_marks(connection)
        ours = sorted(queue for queue, packages in marks.items() if _may_be_ours(packages))
        reading = _Reading(time.monotonic(), ours)
        _last_readings()[connection] = reading
    return merged(named(), reading.queues)


def remember(connection: Connection, queues: Iterable[str]) -> None:
    """Mark the queues as the app's, as far as the role is allowed to.

    Raises:
        Unavailable: The marks cannot be read or written just now.
    """
    marks = _read_marks(connection)
    for queue in queues:
        packages = marks.get(short_name(queue))
        if packages is not None and _may_be_ours(packages):
            continue
        try:
            connection.mark(queue, app_name(), sorted(_packages().union(packages or ())))
        except Unavailable:
            raise
        except ServiceError as error:
            log.debug("The queue %s was not marked as this app's. %s", short_name(queue), error)


def merged(first: Sequence[str], more: Iterable[str]) -> list[str]:
    """Add to `first` the queues that it lacks. A name, a URL and an ARN may be the same queue."""
    names = {full_name(queue) for queue in first}
    others = [queue for queue in more if full_name(queue) not in names]
    return list(dict.fromkeys([*first, *others]))


def app_name() -> str:
    """Return the name under which this app's marks are kept, such as `shop-prod-:default`."""
    current = settings.current()
    return f"{current.prefix}:{short_name(current.queue)}"


def _read_marks(connection: Connection) -> dict[str, list[str]]:
    try:
        return connection.marks(app_name())
    except Unavailable:
        raise
    except ServiceError as error:  # `sqsjobs doctor` reports this.
        log.debug("Only the queues that the code names are known. %s", error)
        return {}


def _packages() -> set[str]:
    found = {job.__module__.partition(".")[0] for job in registry.jobs().values()}
    return found - {"sqsjobs", "__main__", "__mp_main__"}


def _may_be_ours(packages: list[str]) -> bool:
    ours = _packages()
    return not packages or not ours or not ours.isdisjoint(packages)
