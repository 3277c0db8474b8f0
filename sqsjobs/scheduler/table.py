"""The app's schedule, as its modules declare it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Unpack
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from sqsjobs._util import clock
from sqsjobs.core import ids
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.checks import advice_for_non_job
from sqsjobs.core.dispatch.prepared import Routing
from sqsjobs.core.job import Job
from sqsjobs.errors import DefinitionError

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}

_entries: dict[str, "Entry"] = {}


@dataclass(frozen=True)
class Entry:
    """One job in the schedule, as `schedule` returns it.

    Attributes:
        id: It is derived from the other attributes, and so is the same in every process.
        job: The job to dispatch.
        cron: The five fields of the cron expression.
        zone: The time zone in which the expression is read.
        routing: The arguments for each dispatch.
    """

    id: str
    job: Job = field(repr=False)
    cron: str
    zone: ZoneInfo
    routing: Routing = field(repr=False)

    @property
    def name(self) -> str:
        """The job's name."""
        return registry.name_of(type(self.job))

    @property
    def next_at(self) -> datetime:
        """The next time at which the job is due."""
        return next(self.ticks_after(clock.now()))

    def ticks_after(self, moment: float) -> Iterator[datetime]:
        """Yield the entry's times in order.

        Args:
            moment: A timestamp. Only later times are yielded.
        """
        for tick in CronSim(self.cron, datetime.fromtimestamp(moment, self.zone)):
            if tick.timestamp() > moment:  # Around a clock change, cronsim may look back.
                moment = tick.timestamp()
                yield tick

    def summary(self) -> dict[str, Any]:
        """Return the entry as JSON values."""
        next_at = self.next_at.isoformat()
        return {"job": self.name, "cron": self.cron, "zone": self.zone.key, "next_at": next_at}


def schedule(
    job: Job, cron: str, *, tz: str | ZoneInfo = "UTC", **routing: Unpack[Routing]
) -> Entry:
    """Dispatch the job at each time that `cron` names, on the clock of that time zone.

    Call this in a module that `SQSJOBS_APP` names. Something must also run the schedule, such as
    `sqsjobs work --schedule`.

    Args:
        job: The job. Do not give it a value that differs at each start, such as the time.
        cron: Minute, hour, day, month and weekday, or a nickname such as "@daily".
        tz: A time zone, or its name.
        **routing: `queue`, `group`, `connection` and `delay`, as for `Job.dispatch`.

    Returns:
        The entry.

    Raises:
        DefinitionError: The job, the expression or the time zone is not valid.
        TypeError: An argument is unknown.

    Example:
        schedule(SendDigest(), "30 7 * * mon-fri", tz="Europe/Paris", queue="mail")
    """
    if not isinstance(job, Job):
        raise DefinitionError(f"schedule() takes a job. {advice_for_non_job(job)}")
    for name in routing.keys() - {"queue", "group", "connection", "delay"}:
        raise TypeError(
            f"schedule() has no option {name!r}. It takes tz, queue, group, connection and delay."
        )
    cron = _checked_cron(cron)
    zone = _find_zone(str(tz))
    id = ids.derive(
        ids.fingerprint(job), cron, zone.key, routing.get("queue"), routing.get("group")
    )
    _entries[id] = Entry(id, job.model_copy(), cron, zone, routing)
    return _entries[id]


def entries() -> list[Entry]:
    """Return the entries that the app has declared with `schedule`.

    Example:
        for entry in scheduler.entries():
            print(entry.name, entry.next_at)
    """
    return list(_entries.values())


def _checked_cron(typed: str) -> str:
    text = " ".join(str(typed).lower().split())
    cron = NICKNAMES.get(text, text)
    try:
        if len(cron.split()) != 5:
            raise CronSimError("It needs five fields")
        next(CronSim(cron, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise DefinitionError(
            f"{typed!r} is no schedule. {str(error) or 'That time never comes'}. Write "
            'minute, hour, day, month and weekday, as in "30 3 * * mon-fri".'
        ) from None
    return cron


def _find_zone(typed: str) -> ZoneInfo:
    try:
        return ZoneInfo(typed)
    except (KeyError, ValueError, OSError):
        for name in available_timezones():
            if name.lower() == typed.strip().lower():
                return ZoneInfo(name)
    raise DefinitionError(
        f'There is no time zone {typed!r}. Write it like "Europe/Paris". '
        "On a system without time zone data, install tzdata."
    )
