"""`sqsjobs batch ...`."""

import sys
import time

import click

from sqsjobs import connections, failed
from sqsjobs.cli.failed import PARTIAL
from sqsjobs.cli.options import json_option, queues_option, with_app
from sqsjobs.cli.output import print_json, print_table, progress_bar, say
from sqsjobs.cli.queues import APP_QUEUES
from sqsjobs.failed.scan import app_queues
from sqsjobs.workflows import Batch, BatchStatus


@click.group()
def batch() -> None:
    """List, watch, cancel and retry batches."""


@batch.command("list")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@json_option
@with_app
def list_(limit: int, as_json: bool) -> None:
    """List batches, newest first."""
    found = Batch.recent(limit)
    if as_json:
        print_json([each.summary() for each in found])
    elif found:
        headings = ["id", "name", "state", "progress", "total", "done", "failed", "created"]
        print_table(headings, map(_row, found))
    else:
        say("There are no batches.")


@batch.command()
@click.argument("id")
@click.option("--watch", "-w", is_flag=True, help="Follow its progress until it has finished.")
@json_option
@with_app
def show(id: str, watch: bool, as_json: bool) -> None:
    """Show one batch."""
    found = Batch.get(id)
    _print(_follow(found) if watch else found.status(), as_json)


@batch.command()
@click.argument("id")
@json_option
@with_app
def cancel(id: str, as_json: bool) -> None:
    """Have workers skip the members that have not started."""
    found = Batch.get(id)
    found.cancel()
    status = found.status()
    if not status.cancelled:
        raise click.ClickException("The batch has already finished.")
    _print(status, as_json)


@batch.command()
@click.argument("id")
@queues_option(APP_QUEUES)
@click.option("--rate", type=click.FloatRange(0, min_open=True), help="At most so many a second.")
@json_option
@with_app
def retry(id: str, queues: tuple[str, ...], rate: float | None, as_json: bool) -> None:
    """Queue the batch's failed jobs again. They count towards the same batch."""
    status = Batch.get(id).status()
    batch_queue = [status.queue] if status.queue else []
    queues = queues or tuple(dict.fromkeys([*batch_queue, *app_queues(connections.get())]))
    with progress_bar() as progress:
        found = failed.retry(batch=status.id, queue=queues, rate=rate, progress=progress)
    if as_json:
        print_json([job.summary() for job in found])
    else:
        say(f"Retried {len(found):,} job(s).")
    if found.errors:
        error = next(iter(found.errors.values()))
        raise click.ClickException(f"{len(found.errors):,} job(s) were left: {error}")
    if found.held_elsewhere:
        raise click.ClickException(PARTIAL)
    if len(found) < status.failed:
        raise click.ClickException(
            f"The batch has {status.failed - len(found):,} more failure(s), which were not found. "
            "They may be queued again already, or forgotten. If they ran on a queue that "
            "`sqsjobs status` does not list, pass --queue."
        )


def _follow(found: Batch) -> BatchStatus:
    """Show a progress bar until the batch has finished, and return its last status."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    hidden = not sys.stderr.isatty()
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("")
        status = found.status()
        while not status.finished:
            text = f"{status.state}, {status.failed:,} failed"
            ended = status.total - status.pending
            bar.update(task, description=text, completed=ended, total=status.total)
            time.sleep(1)
            status = found.status()
    return status


def _row(each: BatchStatus) -> list[object]:
    counts = [each.total, each.done, each.failed]
    created = each.created_at.astimezone()
    return [each.id, each.name, each.state, _percent(each), *counts, f"{created:%Y-%m-%d %H:%M}"]


def _print(status: BatchStatus, as_json: bool) -> None:
    if as_json:
        return print_json(status.summary())
    shown = status.summary() | {"progress": _percent(status)}
    for name, value in shown.items():
        if value not in (None, "") and not isinstance(value, bool):
            say(f"{name:<13}{value}")


def _percent(status: BatchStatus) -> str:
    # This rounds down, so that a batch with jobs left never shows 100%.
    return f"{int(status.progress * 100)}%"
