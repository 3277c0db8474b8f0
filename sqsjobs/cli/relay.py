"""`sqsjobs relay`."""

import signal
import sys
import threading

import click

from sqsjobs._util import logs
from sqsjobs.cli.options import json_option, with_app
from sqsjobs.cli.output import print_json, say
from sqsjobs.contrib.outbox.relay import Result, relays

POLL_INTERVAL_S = 0.1
SLOW_POLL_INTERVAL_S = 2  # This is used while the outbox has rows that cannot be sent.


@click.command()
@click.option("--once", is_flag=True, help="Move what is there, and exit.")
@json_option
@with_app
def relay(once: bool, as_json: bool) -> None:
    """Move jobs from the outbox to their queues, until SIGTERM or Ctrl-C.

    Workers do this too. It is for apps whose workers cannot reach the database.
    """
    outboxes = relays()
    if not outboxes:
        raise click.ClickException(
            "The app has no outbox. With Django, add sqsjobs.contrib.django to INSTALLED_APPS; "
            "with SQLAlchemy, call watch() in a module of SQSJOBS_APP."
        )
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    if not once:
        logs.install(sys.stdout.isatty() and not as_json)

    results = [outbox.run(stopping.is_set) for outbox in outboxes]
    errors = [result.error for result in results if result.error]
    if errors and all(result.error or not result.has_table for result in results):
        # No outbox works even at the start, which is more likely a mistake than an outage.
        raise click.ClickException(str(errors[0]))
    if once:
        _report(results, stopping.is_set(), as_json)
        return
    logs.log.info("Relaying jobs from the outbox.")
    while not stopping.wait(_pause_after(results)):
        results = [outbox.run(stopping.is_set) for outbox in outboxes]


def _pause_after(results: list[Result]) -> float:
    if any(result.error or result.stuck or result.for_other_endpoints for result in results):
        return SLOW_POLL_INTERVAL_S
    return POLL_INTERVAL_S


def _report(results: list[Result], was_interrupted: bool, as_json: bool) -> None:
    sent = sum(result.sent for result in results)
    has_unsent_rows = any(result.stuck or (result.error and result.has_table) for result in results)
    is_complete = not (was_interrupted or has_unsent_rows)
    if as_json:
        print_json({"relayed": sent, "complete": is_complete})
    else:
        say(f"Relayed {sent:,} job(s).")
    if not is_complete:
        raise click.ClickException("Some jobs were not sent, and stay in the outbox.")
