"""A worker that is restarted, gracefully, whenever the code changes."""

import signal
import subprocess
import sys
import threading
from collections.abc import Sequence

import click

from sqsjobs.cli.output import say


def start_worker(arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
    # In a session of its own, so that a Ctrl-C reaches it once, through us.
    command = [sys.executable, "-m", "sqsjobs", *arguments, "--brief-polls"]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)


def run_reloading(arguments: Sequence[str]) -> None:
    try:
        import watchfiles
    except ImportError:
        raise click.ClickException("This needs sqsjobs's [dev] extra. Install that.") from None
    worker, stopping = start_worker(arguments), threading.Event()

    def stop(number: int, frame: object) -> None:
        stopping.set()
        worker.send_signal(signal.SIGINT if number == signal.SIGINT else signal.SIGTERM)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    changes = watchfiles.watch(
        ".",
        watch_filter=watchfiles.PythonFilter(extra_extensions=[".env"]),
        stop_event=stopping,
        rust_timeout=250,
        yield_on_timeout=True,
    )
    told = False
    for changed in changes:
        if changed:
            say("The code has changed. Restarting the worker.", err=True, dim=True)
            worker.terminate()
            worker.wait()
            if not stopping.is_set():
                worker, told = start_worker(arguments), False
        elif worker.poll() == 0:
            return
        elif worker.returncode and not told:
            say("The worker has stopped. It will start again when you save.", err=True, dim=True)
            told = True
    worker.wait()
