"""`sqsjobs dev`."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

import click

from sqsjobs import connections, dev_server
from sqsjobs.cli import options
from sqsjobs.cli.output import say
from sqsjobs.cli.reload import run_reloading, start_worker
from sqsjobs.cli.work import work
from sqsjobs.runner.launch import kill_descendants

# The port is the same each time, so that a running app still reaches dev after dev is restarted.
DEFAULT_PORT = 4599


class _DevCommand(click.Command):
    """Keeps the words after `--` apart from the worker's flags, which click would mix them with."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@click.command(cls=_DevCommand, context_settings={"ignore_unknown_options": True})
@click.option("--port", type=click.IntRange(0, 65535), help=f"[default: {DEFAULT_PORT}, if free]")
@click.option("--app", metavar="MODULES", help="The modules that define your jobs.")
@click.argument("flags", metavar="[WORK FLAGS] [-- COMMAND]", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def dev(ctx: click.Context, port: int | None, app: str | None, flags: Sequence[str]) -> None:
    """Run moto on loopback, provisioned, with a worker that reloads. Nothing reaches AWS.

    Commands and apps that are started in this folder use it while it runs.

    With `-- COMMAND`, run that beside the worker, and exit when it has and no job is due.
    """
    from sqsjobs.cli.local import environment, provision_moto
    from sqsjobs.testing.aws import moto_server

    flags = [flag for flag in flags if flag != "--reload"]
    work_flags = work.make_context("dev", list(flags), ctx.parent).params
    if work_flags["connection"] not in (None, "sqs"):
        raise click.UsageError("dev takes no connection. To run a command, put -- before it.")
    app = options.chosen_app(app)
    if app:
        os.environ["SQSJOBS_APP"] = app
    with ExitStack() as stack:
        url = stack.enter_context(
            moto_server(_port_if_free(DEFAULT_PORT) if port is None else port)
        )
        variables = environment(url)
        server = dev_server.DevServer(os.getcwd(), url, variables)
        stack.enter_context(dev_server.published(server))
        in_use = dev_server.find()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(variables)
        # Processes that start from here are given the endpoint, and need not look for a dev.
        os.environ["SQSJOBS_DEV"] = "false"
        # Each new worker must load the app's variables itself, or it would miss a change to them.
        before_import = dict(os.environ)
        options.load_app(app)
        options.require_jobs()
        queues = provision_moto(url, work_flags["queues"])
        arguments = ["work", "--processes", "1", *flags, "--on-moto", url]
        if ctx.meta["command"]:
            sys.exit(_run_beside_worker(ctx.meta["command"], arguments, queues))
        from sqsjobs.cli.dashboard import DEFAULT_PORT as DASHBOARD_PORT
        from sqsjobs.dashboard.server import in_background

        if in_use == server:
            say(f"moto is at {url}. Commands and apps that you start in this folder use it.")
        else:
            say(f"moto is at {url}, but other terminals use the dev that was already running.")
        with in_background(_port_if_free(DASHBOARD_PORT)) as address:
            say(f"The dashboard is at {address}\n")
            run_reloading(arguments, work_flags, before_import)


def _run_beside_worker(command: list[str], arguments: list[str], queues: Sequence[str]) -> int:
    """Run the command and a worker until both have nothing left to do. Return the exit code."""
    worker = start_worker(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = _run_command(command)
        while code == 0 and worker.poll() is None and _has_work(queues):
            time.sleep(0.2)
    except OSError as error:
        raise click.ClickException(f"Cannot run {command[0]}: {error.strerror}.") from None
    finally:
        worker.terminate()
        worker.wait()
    # A negative code means that a signal ended the worker, which is how it was just stopped.
    if code == 0 and worker.returncode > 0:
        return worker.returncode
    return code


def _run_command(command: list[str]) -> int:
    with subprocess.Popen(command) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            # A web server that reloads has a child process, which would otherwise keep its port.
            kill_descendants(process.pid)
            process.kill()
            raise


def _has_work(queues: Sequence[str]) -> bool:
    counts = map(connections.get().describe, queues)
    return any(info.visible or info.in_flight for info in counts)


def _port_if_free(port: int) -> int:
    """Return the port if it is free, and otherwise 0, with which the system chooses one."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return 0
    return port
