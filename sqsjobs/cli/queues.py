"""The commands that act on queues and workers."""

import sys
import time
from contextlib import suppress

import click

from sqsjobs import connections
from sqsjobs.cli.options import QUEUE, json_option, queues_option, with_app, yes_option
from sqsjobs.cli.output import confirm, print_json, say, table
from sqsjobs.errors import Unavailable
from sqsjobs.operations import controls
from sqsjobs.operations import queues as operations
from sqsjobs.workflows import unique

APP_QUEUES = "[default: all of the app's]"
WATCH_INTERVAL_S = 2


@click.command()
@queues_option("The queues to create. [default: those that the jobs and the schedule name]")
@json_option
@with_app
def provision(queues: tuple[str, ...], as_json: bool) -> None:
    """Create each queue with its dead-letter queue, the store and the bucket. Safe to repeat."""
    if as_json:
        return print_json([each._asdict() for each in operations.provision(queues)])
    for kind, name, created in operations.provision(queues):
        say(f"{'created' if created else 'exists':<8} {kind:<7}{name}")


@click.command()
@queues_option(APP_QUEUES)
@click.option("--watch", is_flag=True, help="Keep the table up to date.")
@json_option
@with_app
def status(queues: tuple[str, ...], watch: bool, as_json: bool) -> None:
    """Count what is on the queues. SQS's counts are approximate, and may lag by a minute."""
    report = operations.status(queues)
    outage = ""
    with suppress(KeyboardInterrupt):
        while True:
            if watch and not as_json:
                click.clear()  # This does nothing unless the output is a terminal.
            if outage:
                say(f"{outage} Trying again.", err=True, fg="yellow")
            else:
                _print_status(report, as_json)
            if not watch:
                sys.exit(1 if queues and report.problems else 0)
            time.sleep(WATCH_INTERVAL_S)
            try:
                report = operations.status(queues)
                outage = ""
            except Unavailable as error:
                outage = str(error)


def _print_status(report: operations.Report, as_json: bool) -> None:
    if as_json:
        print_json([row._asdict() for row in report.rows])
    else:
        headings = *operations.Status._fields[:-1], "state"
        rows = [(*row[:-1], "paused" if row.paused else "") for row in report.rows]
        click.echo(table(headings, rows))
    for problem in report.problems:
        say(str(problem), err=True, fg="yellow")


@click.command()
@click.argument("queue", type=QUEUE)
@yes_option
@with_app
def clear(queue: str, yes: bool) -> None:
    """Delete every job on a queue, delayed and running ones too. Failed jobs stay."""
    info = connections.get().describe(queue)
    count = info.visible + info.in_flight + info.delayed
    if not yes:
        confirm(f"Delete about {count:,} job(s) on {queue}? This cannot be undone.")
    connections.get().clear(queue)
    unique.free_locks_of_queue(queue)
    say(f"Cleared {queue}. On SQS, jobs sent in the next minute may be deleted too.")


@click.command()
@click.argument("queue", type=QUEUE)
@with_app
def pause(queue: str) -> None:
    """Have workers start no more jobs from a queue. Dispatching goes on."""
    # This raises if there is no such queue. A misspelt name would otherwise seem to have worked.
    connections.get().describe(queue)
    controls.pause(queue)
    say(f"Workers will leave {queue} alone within {controls.READ_EVERY}s. Lambda is not paused.")


@click.command()
@click.argument("queue", type=QUEUE)
@with_app
def resume(queue: str) -> None:
    """Have workers take from a paused queue again."""
    connections.get().describe(queue)
    controls.resume(queue)
    say(f"Workers will take from {queue} again within {controls.READ_EVERY}s.")


@click.command()
@with_app
def restart() -> None:
    """Have every worker finish its running jobs and exit, for its platform to start it again."""
    controls.restart()
    say("Workers will exit once their running jobs have finished.")
