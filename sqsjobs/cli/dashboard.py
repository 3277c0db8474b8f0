"""`sqsjobs dashboard`."""

import signal
import threading
from contextlib import suppress

import click

from sqsjobs.cli import options
from sqsjobs.cli.options import queues_option, with_app
from sqsjobs.cli.output import say

DEFAULT_PORT = 4600


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@queues_option("The queues to show. [default: those of the app's jobs and of live workers]")
@with_app
def dashboard(port: int, queues: tuple[str, ...]) -> None:
    """Serve the dashboard on 127.0.0.1, with no login, until Ctrl-C."""
    from sqsjobs.dashboard.server import in_background

    # The job classes are needed to know which fields are secret and must be masked.
    options.require_jobs()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), in_background(port, queues) as address:
        say(f"The dashboard is at {address}")
        threading.Event().wait()
