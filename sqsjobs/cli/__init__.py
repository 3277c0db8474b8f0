"""The `sqsjobs` command. A command's module is imported only when it is the one asked for."""

import sys
import traceback
from collections.abc import Sequence
from pkgutil import resolve_name

import click

from sqsjobs.errors import AppImportError, DefinitionError, SqsJobsError

# Each command's place, and its line in `--help`.
COMMANDS = {
    "make": ("make:make", "Write a new job class."),
    "jobs": ("jobs:jobs", "List the app's jobs and their options."),
    "dispatch": ("jobs:dispatch", "Queue one job."),
    "work": ("work:work", "Run jobs from the queues."),
    "dev": ("dev:dev", "Run a local AWS stand-in and a reloading worker."),
    "provision": ("queues:provision", "Create the queues, the store and the bucket."),
    "status": ("queues:status", "Count what is on the queues."),
    "clear": ("queues:clear", "Delete every job on a queue."),
    "pause": ("queues:pause", "Have workers leave a queue alone."),
    "resume": ("queues:resume", "Have workers take from a queue again."),
    "restart": ("queues:restart", "Have every worker finish its jobs and exit."),
    "failed": ("failed:failed", "List, inspect, retry and forget failed jobs."),
    "batch": ("batch:batch", "List, watch, cancel and retry batches."),
    "schedule": ("schedule:schedule", "List and run the schedule."),
    "relay": ("relay:relay", "Move jobs from the outbox to their queues."),
    "doctor": ("doctor:doctor", "Check the AWS setup, and change nothing."),
    "dashboard": ("dashboard:dashboard", "Serve the dashboard on this machine."),
}

# What people type, from habit or from Laravel and Celery, and the command that they are after.
_MEANT = {
    **{word: f"failed {word}" for word in ("retry", "forget", "show", "export", "sweep")},
    "beat": "schedule work",
    "flush": "failed forget --all",
    "help": "--help",
    "job": "make",
    "listen": "work --reload",
    "purge": "clear",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            from difflib import get_close_matches

            word = name.lower().rpartition(":")[2]
            near = [_MEANT[word]] if word in _MEANT else get_close_matches(word, COMMANDS, n=1)
            hint = f"Did you mean {near[0]}?" if near else "See sqsjobs --help."
            raise click.UsageError(f"There is no command {name!r}. {hint}")
        command: click.Command = resolve_name(f"{__name__}.{COMMANDS[name][0]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--app", metavar="MODULES", help="The modules that define your jobs.")
@click.version_option(package_name="sqsjobs")
def cli(app: str | None) -> None:
    """Laravel-style job queues on Amazon SQS."""


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        sys.exit(cli.main(arguments, prog_name="sqsjobs", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        text = error.format_message()
        if error.ctx and error.ctx.parent and "\n" not in text:
            text += f"\nSee {error.ctx.command_path} --help."
        _exit(text, error.exit_code)
    except click.ClickException as error:
        _exit(error.format_message(), error.exit_code)
    except click.Abort:
        _exit("Stopped.", 1)
    except SqsJobsError as error:
        _show_users_traceback(error)
        _exit(str(error), 1)


def _show_users_traceback(error: SqsJobsError) -> None:
    if isinstance(error, AppImportError) and error.__cause__:
        from sqsjobs._util.tracebacks import format_traceback

        click.echo(format_traceback(error.__cause__), err=True, nl=False)
    elif isinstance(error, DefinitionError):
        frames = traceback.extract_tb(error.__traceback__)
        for frame in [each for each in frames if (each.line or "").startswith("class ")][-1:]:
            click.echo(f"{frame.filename}:{frame.lineno}", err=True)


def _exit(text: str, code: int) -> None:
    from sqsjobs._util.logs import printable

    click.echo(f"{click.style('Error:', fg='red', bold=True)} {printable(text)}", err=True)
    sys.exit(code)
