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


class Typed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (ValueError, OverflowError) as error:
            self.fail(f"{error}.", param, ctx)


def _several(parse: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(parse(part) for part in text.split(",") if part.strip())


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except ValueError:
        pass
    try:
        ago = durations.parse(text.lower().strip().removesuffix("ago"))
    except ValueError:
        raise ValueError(f"{text!r} is no time; write it like 2h, 3d or 2027-01-31T14:00") from None
    return datetime.fromtimestamp(clock.now() - ago, UTC)


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([mg])i?b?)?", text.strip().lower())
    if not found or not float(found[1]):
        raise ValueError(f"{text!r} is no size; write it like 512, 512MB or 2GB")
    return int(float(found[1]) * (2**30 if found[2] == "g" else 2**20))


DURATION = Typed("duration", durations.parse)
DURATIONS = Typed("duration,...", _several(durations.parse))
QUEUE = Typed("queue", queue_reference)
MOMENT = Typed("time", _moment)
SIZE = Typed("size", _size)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def queues_option(help: str) -> Callable[[F], F]:
    return click.option(
        "--queue",
        "-q",
        "queues",
        type=Typed("queue,...", _several(queue_reference)),
        multiple=True,
        callback=lambda ctx, param, given: tuple(dict.fromkeys(sum(given, ()))),
        help=help,
    )


def chosen_app(app: str | None) -> str | None:
    """`--app` may stand before the command or after it."""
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
    from sqsjobs.core.definition import registry

    if not registry.jobs():
        app = ", ".join(settings.current().app)
        problem = f"There are no jobs in {app}." if app else "No app is set."
        raise click.ClickException(
            f"{problem} Set SQSJOBS_APP (or --app) to the module that defines your jobs."
        )
