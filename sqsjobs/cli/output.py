"""Printing. Whatever came from a message or an error is shown as text, never as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from sqsjobs._util.logs import printable


def say(text: str, *, err: bool = False, **style: Any) -> None:
    click.secho(printable(text), err=err, **style)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(map(str.ljust, row, widths)).rstrip()

    return "\n".join(
        [click.style(line([h.upper() for h in headings]), bold=True), *map(line, cells)]
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    click.echo(table(headings, rows))


def _cell(value: Any) -> str:
    text = "-" if value is None else f"{value:,}" if type(value) is int else str(value)
    text = printable(" ".join(text.split()))
    return text if len(text) <= 100 else text[:99] + "…"


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """On a terminal, a bar that shows up once there are a few hundred to go through."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", visible=False)
        yield lambda what, done, total: bar.update(
            task, description=what, completed=done, total=max(total, done), visible=total >= 200
        )


def confirm(question: str) -> None:
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        raise click.ClickException("Nothing was done. Pass --yes to go ahead unasked.") from None
    if not agreed:
        raise click.Abort
