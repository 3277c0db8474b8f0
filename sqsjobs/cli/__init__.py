"""The `sqsjobs` command.

Each subcommand's module is imported only when that subcommand is used, so that `--help` is quick.
"""

import sys
import traceback
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import click

from sqsjobs.errors import AppImportError, DefinitionError, SqsJobsError


class _Command(NamedTuple):
    location: str  # The module in this package and the function in it, as `module:function`.
    summary: str  # Its line in `sqsjobs --help`.


COMMANDS = {
    "make": _Command("make:make", "Write a new job class."),
    "jobs": _Command("jobs:jobs", "List the app's jobs and their options."),
    "dispatch": _Command("jobs:dispatch", "Queue one job."),
    "work": _Command("work:work", "Run jobs from the queues."),
    "dev": _Command("dev:dev", "Run a local AWS stand-in and a reloading worker."),
    "provision": _Command("queues:provision", "Create the queues, the store and the bucket."),
    "status": _Command("queues:status", "Count what is on the queues."),
    "clear": _Command("queues:clear", "Delete every job on a queue."),
    "pause": _Command("queues:pause", "Have workers leave a queue alone."),
    "resume": _Command("queues:resume", "Have workers take from a queue again."),
    "restart": _Command("queues:restart", "Have every worker finish its jobs and exit."),
    "failed": _Command("failed:failed", "List, inspect, retry and forget failed jobs."),
    "batch": _Command("batch:batch", "List, watch, cancel and retry batches."),
    "schedule": _Command("schedule:schedule", "List and run the schedule."),
    "relay": _Command("relay:relay", "Move jobs from the outbox to their queues."),
    "doctor": _Command("doctor:doctor", "Check the AWS setup, and change nothing."),
    "dashboard": _Command("dashboard:dashboard", "Serve the dashboard on this machine."),
}

# The command to suggest for a word that people type out of habit from Laravel, Celery and others.
_SUGGESTIONS = {
    **{word: f"failed {word}" for word in ("retry", "forget", "show", "export", "sweep")},
    "beat": "schedule work",
    "flush": "failed forget --all",
    "help": "--help",
    "job": "make",
    "listen": "work --reload",
    "purge": "clear",
}


class _LazyGroup(click.Group):
    """A group that imports a command when it is needed, and suggests one for an unknown name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            from difflib import get_close_matches

            # Laravel's commands have names like queue:work, so only the last part is compared.
            word = name.lower().rpartition(":")[2]
            if word in _SUGGESTIONS:
                similar = [_SUGGESTIONS[word]]
            else:
                similar = get_close_matches(word, COMMANDS, n=1)
            hint = f"Did you mean {similar[0]}?" if similar else "See sqsjobs --help."
            raise click.UsageError(f"There is no command {name!r}. {hint}")
        command: click.Command = resolve_name(f"{__name__}.{COMMANDS[name].location}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.summary) for name, command in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--app", metavar="MODULES", help="The modules that define your jobs.")
@click.version_option(package_name="sqsjobs")
def cli(app: str | None) -> None:
    """Laravel-style job queues on Amazon SQS."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. An expected error is printed as one message, with no traceback.

    Args:
        arguments: The words after `sqsjobs`. The default is this process's own arguments.
    """
    try:
        sys.exit(cli.main(arguments, prog_name="sqsjobs", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        text = error.format_message()
        if error.ctx and error.ctx.parent and "\n" not in text:
            text += f"\nSee {error.ctx.command_path} --help."
        _exit_with_error(text, error.exit_code)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("Stopped.", 1)
    except SqsJobsError as error:
        _show_users_traceback(error)
        _exit_with_error(str(error), 1)


def _show_users_traceback(error: SqsJobsError) -> None:
    """If the error is in the app's own code, print where it is."""
    if isinstance(error, AppImportError) and error.__cause__:
        from sqsjobs._util.tracebacks import format_traceback

        click.echo(format_traceback(error.__cause__), err=True, nl=False)
    elif isinstance(error, DefinitionError):
        frames = traceback.extract_tb(error.__traceback__)
        class_statements = [frame for frame in frames if (frame.line or "").startswith("class ")]
        if class_statements:
            frame = class_statements[-1]
            click.echo(f"{frame.filename}:{frame.lineno}", err=True)


def _exit_with_error(text: str, code: int) -> None:
    from sqsjobs._util.logs import printable

    click.echo(f"{click.style('Error:', fg='red', bold=True)} {printable(text)}", err=True)
    sys.exit(code)
