"""`sqsjobs relay`."""

import signal
import sys
import threading
import time

import click

from sqsjobs._util import logs
from sqsjobs.cli.options import json_option, require_jobs, with_app
from sqsjobs.cli.output import print_json, say
from sqsjobs.contrib import outbox
from sqsjobs.contrib.outbox import Relay
from sqsjobs.errors import ServiceError

POLL_EVERY = 0.1


@click.command()
@click.option("--once", is_flag=True, help="Move what is there, and exit.")
@json_option
@with_app
def relay(once: bool, as_json: bool) -> None:
    """Move jobs from the outbox to their queues, until SIGTERM or Ctrl-C."""
    require_jobs()
    if not (relays := [Relay(each) for each in outbox.known.values()]):
        raise click.ClickException(
            "The app has no outbox. With Django, add sqsjobs.contrib.django to INSTALLED_APPS; "
            "with SQLAlchemy, call watch() in a module of SQSJOBS_APP."
        )
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    if not once:
        logs.install(sys.stdout.isatty() and not as_json)
    busy = _step(relays)
    if all(each.error for each in relays):  # a missing table, say, is not worth waiting out
        raise click.ClickException(str(relays[0].error))
    if once:
        while busy and not stopping.is_set():
            busy = _step(relays)
        return _report(relays, not busy, as_json)
    logs.log.info("Relaying jobs from the outbox.")
    while not stopping.is_set():
        time.sleep(0 if busy else POLL_EVERY)
        for each in relays:
            each.forgive()
        busy = _step(relays)


def _step(relays: list[Relay]) -> bool:
    return sum(each.step() for each in relays) > 0


def _report(relays: list[Relay], finished: bool, as_json: bool) -> None:
    sent = sum(each.sent for each in relays)
    left = not finished or any(
        each.stuck or isinstance(each.error, ServiceError) for each in relays
    )
    if as_json:
        print_json({"relayed": sent, "complete": not left})
    else:
        say(f"Relayed {sent:,} job(s).")
    if left:
        raise click.ClickException("Some jobs were not sent, and stay in the outbox.")
