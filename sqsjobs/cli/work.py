"""`sqsjobs work`."""

import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from sqsjobs import connections, dev_server, settings
from sqsjobs.cli import options
from sqsjobs.cli.options import DURATION, DURATIONS, SIZE, json_option, queues_option
from sqsjobs.worker.config import Config, usable_cpus

if TYPE_CHECKING:
    from sqsjobs.worker.launcher import Launcher

COUNT = click.IntRange(1)


@click.command()
@click.argument("connection", required=False)
@queues_option("The queues to work on, earlier ones first. [default: SQSJOBS_QUEUE]")
@click.option("--processes", type=click.IntRange(1, 1024), help="[default: the usable CPUs]")
@click.option(
    "--concurrency", type=click.IntRange(1, 2000), help="Jobs at once in each. [default: 1]"
)
@click.option("--tries", type=COUNT, help="For jobs that do not set it.")
@click.option("--backoff", type=DURATIONS, help="For jobs that do not set it.")
@click.option("--timeout", type=DURATION, help="For jobs that do not set it.")
@click.option(
    "--grace",
    type=DURATION,
    help="How long running jobs may go on when the worker stops, or when another job in "
    "their process times out. [default: 25s]",
)
@click.option("--lease", type=DURATION, help="Until a dead worker's jobs return. [default: 60s]")
@click.option("--once", is_flag=True, help="Run one job, if there is one, and exit.")
@click.option("--stop-when-empty", is_flag=True, help="Exit when no job is due.")
@click.option("--max-jobs", type=COUNT, help="Exit after so many runs.")
@click.option("--max-time", type=DURATION, help="Take no more jobs after so long, and exit.")
@click.option("--max-memory", type=SIZE, help="Replace a process that grows past this (MB).")
@click.option("--reload", is_flag=True, help="Restart when the code changes.")
@click.option("--health-port", type=click.IntRange(1, 65535), help="Serve /live, /ready, /metrics.")
@click.option("--health-host", default="127.0.0.1", show_default=True)
@click.option("--schedule", is_flag=True, help="Also dispatch the scheduled jobs.")
@click.option("--protect-task", is_flag=True, help="On ECS, hold off scale-in for long jobs.")
@click.option("--brief-polls", is_flag=True, hidden=True)
@click.option("--parent", type=int, hidden=True)
@click.option("--on-moto", metavar="URL", hidden=True)
@json_option
@click.option("--app", metavar="MODULES", help="The modules that define your jobs.")
def work(connection: str | None, app: str | None, reload: bool, **flags: Any) -> None:
    """Run jobs from the queues, until SIGTERM or Ctrl-C."""
    dev_server.pass_to_children(announced=not reload)
    if reload:
        from sqsjobs.cli.reload import run_reloading

        return run_reloading([word for word in sys.argv[1:] if word != "--reload"], flags)
    if connection:
        _check_connection(connection)
    config = _config(flags)
    options.note_command_line(app, connection)
    # These are imported here, so that `--help` stays quick.
    from sqsjobs.worker.launcher import Launcher

    # The job processes are started first, so that they import the app while this process does.
    launcher = Launcher(config.processes, config.defaults, config.terminal)
    try:
        options.load_app(app, connection)
        options.require_jobs()
        _start(config, launcher, flags)
    finally:
        launcher.kill_unused()


def _start(config: Config, launcher: "Launcher", flags: dict[str, Any]) -> None:
    from sqsjobs.worker import start

    if flags["on_moto"]:
        from sqsjobs.cli.local import provision_moto

        flags["queues"] = provision_moto(flags["on_moto"], flags["queues"])
    # The default queue is known only now, since the app may have changed the settings.
    config = replace(config, queues=flags["queues"] or (settings.current().queue,))
    start.work(config, launcher, _background_tasks(flags))


def _check_connection(name: str) -> None:
    if "://" not in name and name.strip().lower() not in connections.names():
        raise click.UsageError(
            "That is no connection (sqs, or a URL). If it is a queue, put --queue before it."
        )


def _config(flags: dict[str, Any]) -> Config:
    """Check the flags, and turn them into the worker's configuration."""
    from sqsjobs.core.definition.options import check

    def given(*names: str) -> dict[str, Any]:
        return {name: flags[name] for name in names if flags[name] is not None}

    try:
        defaults = check(given("tries", "backoff", "timeout"))
    except ValueError as error:
        raise click.UsageError(f"{error}.") from None
    if flags["lease"] is not None:
        if not 2 <= flags["lease"] <= 3600:
            raise click.UsageError("--lease must be from 2s to 1h.")
        flags["lease"] = round(flags["lease"])
    if flags["once"]:
        flags |= {"max_jobs": 1, "stop_when_empty": True, "processes": 1}
    return Config(
        queues=flags["queues"],
        processes=flags["processes"] or usable_cpus(),
        defaults=defaults,
        stop_when_empty=flags["stop_when_empty"],
        brief_polls=flags["brief_polls"] or flags["stop_when_empty"],
        runs_schedule=flags["schedule"],
        terminal=sys.stdout.isatty() and not flags["as_json"],
        **given("concurrency", "grace", "lease", "max_jobs", "max_time", "max_memory"),
    )


def _background_tasks(flags: dict[str, Any]) -> list[Any]:
    """Return the async functions that the flags ask the worker to run beside its jobs."""
    tasks: list[Any] = [] if flags["queues"] else [_mention_other_queues]
    if flags["parent"]:
        from sqsjobs.cli.reload import stop_with_parent

        tasks.append(partial(stop_with_parent, flags["parent"]))
    if flags["protect_task"]:
        from sqsjobs.worker.protection import protect_task

        tasks.append(protect_task)
    if flags["health_port"]:
        from sqsjobs.worker import health

        address = {"host": flags["health_host"], "port": flags["health_port"]}
        tasks.append(partial(health.serve, **address))
    return tasks


async def _mention_other_queues(worker: object) -> None:
    """Point out queues that this worker does not read, since their jobs would never run."""
    from sqsjobs._util.logs import log
    from sqsjobs.core.definition import registry

    default_queue, *others = registry.queues()
    if others:
        all_queues = ",".join([default_queue, *others])
        log.info("The app's jobs name other queues too. To take them all: --queue %s", all_queues)
