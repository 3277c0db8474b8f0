"""`sqsjobs schedule ...`."""

import signal
import sys
import threading
import time

import click

from sqsjobs import scheduler
from sqsjobs._util import logs
from sqsjobs.cli.options import json_option, require_jobs, with_app
from sqsjobs.cli.output import print_json, print_table, say

EMPTY = "Nothing is scheduled. Call schedule(...) in a module that SQSJOBS_APP names."


@click.group()
def schedule() -> None:
    """List and run the schedule."""


@schedule.command("list")
@json_option
@with_app
def list_(as_json: bool) -> None:
    """List the scheduled jobs, the next one first."""
    require_jobs()
    entries = sorted(scheduler.entries(), key=lambda entry: entry.next_at.timestamp())
    if as_json:
        print_json([entry.summary() for entry in entries])
    elif entries:
        rows = ([e.name, e.cron, e.zone.key, f"{e.next_at:%a %Y-%m-%d %H:%M}"] for e in entries)
        print_table(["job", "cron", "zone", "next"], rows)
    else:
        say(EMPTY)


@schedule.command()
@json_option
@with_app
def run(as_json: bool) -> None:
    """Dispatch what is due, and exit. Have cron call this each minute."""
    require_jobs()
    logs.log.disabled = True  # The log would only repeat what this command prints.
    ticks = scheduler.run_due()
    rows = [
        {"job": entry.name, "at": at.isoformat(), **receipt._asdict()}
        for entry, at, receipt, _ in ticks
        if at and receipt
    ]
    problems = [
        f"{tick.entry.name} was not scheduled. {tick.error}" for tick in ticks if tick.error
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    elif not problems:
        say("Nothing is due." if scheduler.entries() else EMPTY)
    if problems:
        raise click.ClickException("\n".join(problems))


@schedule.command()
@with_app
def work() -> None:
    """Dispatch each job when it is due, until stopped. Any number may run at once."""
    require_jobs()
    if not scheduler.entries():
        raise click.ClickException(EMPTY)
    logs.install(sys.stdout.isatty())
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    logs.log.info("Running a schedule of %d job(s).", len(scheduler.entries()))
    running = scheduler.Scheduler()
    while not stop.is_set():
        running.poll()
        time.sleep(running.PAUSE)
