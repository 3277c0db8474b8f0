"""The options that commands share, and the kinds of value that people type."""

import os
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import Any, TypeVar

import click

from sqsjobs import settings
from sqsjobs._util import clock, durations
from sqsjobs._util.queue_reference import queue_reference

F = TypeVar("F", bound=Callable[..., Any])


class _ParsedType(click.ParamType):  # type: ignore[type-arg]
    """A click type that converts text with a function, and shows that function's ValueError."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (ValueError, OverflowError) as error:
            self.fail(f"{error}.", param, ctx)


def _comma_separated(parse: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(parse(part) for part in text.split(",") if part.strip())


def _parse_moment(text: str) -> datetime:
    """Read a date and time, or a duration such as `2h`, which means that long ago."""
    try:
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except ValueError:
        pass
    try:
        ago = durations.parse(text.lower().strip().removesuffix("ago"))
    except ValueError:
        raise ValueError(f"{text!r} is no time; write it like 2h, 3d or 2027-01-31T14:00") from None
    return datetime.fromtimestamp(clock.now() - ago, UTC)


def _parse_size(text: str) -> int:
    """Return the bytes in a size such as `512MB` or `2GB`. A bare number is in megabytes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([mg])i?b?)?", text.strip().lower())
    if not found or not float(found[1]):
        raise ValueError(f"{text!r} is no size; write it like 512, 512MB or 2GB")
    return int(float(found[1]) * (2**30 if found[2] == "g" else 2**20))


DURATION = _ParsedType("duration", durations.parse)
DURATIONS = _ParsedType("duration,...", _comma_separated(durations.parse))
QUEUE = _ParsedType("queue", queue_reference)
MOMENT = _ParsedType("time", _parse_moment)
SIZE = _ParsedType("size", _parse_size)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def queues_option(help: str) -> Callable[[F], F]:
    """Return a `--queue` option, which may be repeated and may list queues with commas."""
    return click.option(
        "--queue",
        "-q",
        "queues",
        type=_ParsedType("queue,...", _comma_separated(queue_reference)),
        multiple=True,
        callback=_merge_queues,
        help=help,
    )


def _merge_queues(
    ctx: click.Context, param: click.Parameter, lists: tuple[tuple[str, ...], ...]
) -> tuple[str, ...]:
    """Join the lists from each use of `--queue`, in order and without repeats."""
    return tuple(dict.fromkeys(queue for queues in lists for queue in queues))


def chosen_app(app: str | None) -> str | None:
    """Return the `--app` that was given after the command, or else the one given before it."""
    return app or click.get_current_context().find_root().params.get("app")


def with_app(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--app`, and import the app before the command runs."""

    @click.option("--app", metavar="MODULES", help="The modules that define your jobs.")
    @wraps(command)
    def run(app: str | None, **arguments: Any) -> Any:
        load_app(app)
        return command(**arguments)

    return run


def load_app(app: str | None, connection: str | None = None) -> None:
    """Record what the command line sets, and import the app."""
    from sqsjobs.core.definition import discovery

    note_command_line(app, connection)
    discovery.load_app()


def note_command_line(app: str | None, connection: str | None) -> None:
    """Record the command's own `--app`, and the CONNECTION of `sqsjobs work`."""
    given: settings.CommandLine = {}
    app = chosen_app(app)
    if app:
        given["app"] = app
    if connection:
        given["connection"] = connection
    settings.set_command_line(given)

    # In a subfolder of the project, the app that `dev` names is still found in dev's folder.
    server = settings.dev_server_in_use()
    if server is not None and server.folder != os.getcwd():
        sys.path.append(server.folder)


def require_jobs() -> None:
    """Stop the command with advice if the app that was imported defines no jobs."""
    from sqsjobs.core.definition import registry

    if not registry.jobs():
        app = ", ".join(settings.current().app)
        problem = f"There are no jobs in {app}." if app else "No app is set."
        raise click.ClickException(
            f"{problem} Set SQSJOBS_APP (or --app) to the module that defines your jobs."
        )
