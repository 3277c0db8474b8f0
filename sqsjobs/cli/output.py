"""Printing for the commands.

Control characters are escaped, because text from a message or an error could control the terminal.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from sqsjobs._util.logs import printable


def say(text: str, *, err: bool = False, **style: Any) -> None:
    """Print a line, on standard error if `err` is set. `style` is as for `click.secho`."""
    click.secho(printable(text), err=err, **style)


def print_json(value: Any) -> None:
    """Print JSON: indented on a terminal, and on one line otherwise."""
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return the rows as aligned columns under their headings."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(map(str.ljust, row, widths)).rstrip()

    heading_line = click.style(line([heading.upper() for heading in headings]), bold=True)
    return "\n".join([heading_line, *map(line, cells)])


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print the rows as aligned columns under their headings."""
    click.echo(table(headings, rows))


def _cell(value: Any) -> str:
    """Format a value as one line of at most 100 characters."""
    if value is None:
        return "-"
    text = f"{value:,}" if type(value) is int else str(value)
    text = printable(" ".join(text.split()))
    return text if len(text) <= 100 else text[:99] + "…"


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yield a function that updates a progress bar, or None if there is no terminal.

    The function takes a description, the number done and the total. The bar stays hidden while the
    total is under 200, since so few are done in a moment.
    """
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
    """Ask a question, and stop the command unless the answer is yes."""
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        raise click.ClickException("Nothing was done. Pass --yes to go ahead unasked.") from None
    if not agreed:
        raise click.Abort
