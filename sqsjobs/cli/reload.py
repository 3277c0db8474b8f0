"""Running a worker that finishes its jobs and starts again whenever the code changes."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

import click

from sqsjobs.cli.output import say

# The worker needs our import path, which `manage.py` may have added to. That goes in an argument
# and not in PYTHONPATH, which jobs would pass on to their subprocesses.
_RUN_WITH_IMPORT_PATH = (
    "import json, runpy, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "runpy.run_module('sqsjobs', run_name='__main__', alter_sys=True)"
)


def start_worker(
    arguments: Sequence[str], environment: Mapping[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """Start `sqsjobs` with these arguments in a child process.

    The child has a session of its own. Otherwise it would get each Ctrl-C twice: once from the
    terminal, and once passed on by this process.
    """
    command = [sys.executable, "-c", _RUN_WITH_IMPORT_PATH, json.dumps(sys.path), *arguments]
    command += ["--brief-polls", "--parent", str(os.getpid())]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True
    )


async def stop_with_parent(parent: int, worker: object) -> None:
    """Stop this worker once the process that started it has gone.

    It would otherwise go on taking jobs in the background, and run them with old code.
    """
    while os.getppid() == parent:
        await asyncio.sleep(0.5)
    signal.raise_signal(signal.SIGTERM)


def run_reloading(
    arguments: Sequence[str],
    flags: Mapping[str, object],
    environment: Mapping[str, str] | None = None,
) -> None:
    """Run a worker, and restart it whenever a Python file or a `.env` file changes.

    Args:
        arguments: The worker's command line, after `sqsjobs`.
        flags: The same arguments as click parsed them.
        environment: The worker's environment. The default is that of this process.
    """
    try:
        import watchfiles
    except ImportError:
        problem = "This needs watchfiles. Install sqsjobs with its [dev] extra."
        raise click.ClickException(problem) from None
    exits_by_itself = any(
        flags[name] for name in ("once", "stop_when_empty", "max_jobs", "max_time")
    )
    worker = start_worker(arguments, environment)
    stopping = threading.Event()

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
    has_reported_exit = False
    for changed in changes:
        if changed:
            say("The code has changed. Restarting the worker.", err=True, dim=True)
            worker.terminate()
            worker.wait()
            if not stopping.is_set():
                worker = start_worker(arguments, environment)
                has_reported_exit = False
        elif worker.poll() == 0:
            if exits_by_itself or stopping.is_set():
                return
            # The worker exited normally without being asked to here, as after `sqsjobs restart`.
            worker = start_worker(arguments, environment)
        elif worker.returncode and not has_reported_exit:
            say("The worker has stopped. It will start again when you save.", err=True, dim=True)
            has_reported_exit = True
    worker.wait()
