"""`sqsjobs failed ...`."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import click

from sqsjobs import connections
from sqsjobs import failed as library
from sqsjobs.cli.options import MOMENT, json_option, queues_option, with_app, yes_option
from sqsjobs.cli.output import confirm, print_json, print_table, progress_bar, say, table
from sqsjobs.cli.queues import APP_QUEUES
from sqsjobs.errors import SqsJobsError, UnreadableMessage
from sqsjobs.failed import FailedJob, Found
from sqsjobs.operations import known_queues

Command = Callable[..., Any]

SHOWN_BEFORE_ASKING = 20
PARTIAL = (
    "The scan did not see every failed job. Another scan or a sweep may be holding some, "
    "or SQS's counts may be lagging. Run this again in a minute."
)


def _stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


filters = _stacked(
    queues_option(APP_QUEUES),
    click.option("--job", help="A name, with or without its module; * matches anything."),
    click.option("--group", help="A FIFO group or tenant."),
    click.option("--batch", help="A batch's id."),
    click.option("--error", help="Text in the error's type or message."),
    click.option("--since", type=MOMENT, help="Like 2h, 3d or 2027-01-31T14:00 (local time)."),
    click.option("--until", type=MOMENT),
)
choice = _stacked(
    click.argument("ids", nargs=-1),
    click.option("--all", "everything", is_flag=True, help="Every failed job."),
    filters,
    click.option("--dry-run", is_flag=True, help="Only list them."),
    yes_option,
    json_option,
)


@click.group()
def failed() -> None:
    """List, inspect, retry and forget failed jobs."""


@failed.command("list")
@filters
@click.option("--by", type=click.Choice(["job", "error"], case_sensitive=False), help="Count them.")
@json_option
@with_app
def list_(by: str | None, as_json: bool, **wanted: Any) -> None:
    """List failed jobs, newest first."""
    found = _call(library.find, (), wanted)
    if by:
        _print_groups(found, by, as_json)
    else:
        _print_jobs(found, as_json)
    if not (found or as_json):
        queues = wanted["queues"] or known_queues.find(
            connections.get(), known_queues.REFRESH_EVERY
        )
        say(f"No failed jobs found on {', '.join(queues)}.")
    _finish(found)


@failed.command()
@click.argument("id")
@queues_option(APP_QUEUES)
@json_option
@with_app
def show(id: str, as_json: bool, **wanted: Any) -> None:
    """Show a failure's payload and traceback, by its key or its job's id. Secrets are masked."""
    found = _call(library.find, (id,), wanted)
    if not found:
        _finish(found)
    job = found[0]
    if len(found) > 1:
        others = ", ".join(other.key for other in found[1:])
        say(f"This is the newest failure with that id. The others' keys: {others}", err=True)
    if as_json:
        return print_json(job.summary() | {"data": job.masked_data(), "traceback": job.traceback})
    data = json.dumps(job.masked_data(), ensure_ascii=False)
    for name, value in (job.summary() | {"data": data}).items():
        if value is not None:
            say(f"{name:<11}{value}")
    say(f"\n{job.traceback.rstrip()}")


@failed.command()
@choice
@click.option("--rate", type=click.FloatRange(0, min_open=True), help="At most so many a second.")
@with_app
def retry(rate: float | None, **arguments: Any) -> None:
    """Queue failed jobs again, with the same ids and fresh tries. IDS are job ids or keys."""
    arguments["yes"] |= not sys.stdin.isatty()  # it destroys nothing, so a script is not asked
    _change(lambda *ids, **rest: library.retry(*ids, rate=rate, **rest), "Retry", **arguments)


@failed.command()
@choice
@with_app
def forget(**arguments: Any) -> None:
    """Delete failed jobs for good. IDS are job ids or keys."""
    _change(library.forget, "Forget", **arguments)


@failed.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@filters
@json_option
@with_app
def export(file: str, as_json: bool, **wanted: Any) -> None:
    """Write failed jobs whole, secrets included, as JSON lines. They stay where they are."""
    with _open_privately(file) as output:
        found = _call(library.find, (), wanted)
        if as_json:
            print(json.dumps([_whole(job) for job in found]), file=output)
        else:
            output.writelines(json.dumps(_whole(job)) + "\n" for job in found)
    _finish(found)


@failed.command()
@queues_option(APP_QUEUES)
@json_option
@with_app
def sweep(queues: tuple[str, ...], as_json: bool) -> None:
    """Renew records before SQS expires them, and queue redriven jobs again. Workers do this too."""
    with progress_bar() as progress:
        swept = library.sweep(queues, progress)
    if as_json:
        print_json([each._asdict() for each in swept])
    else:
        print_table(["queue", "seen", "renewed", "requeued"], (each[:4] for each in swept))
    for each in swept:
        if each.errors or not each.complete:
            raise click.ClickException(each.errors[0] if each.errors else PARTIAL)


def _call(action: Callable[..., Found], ids: tuple[str, ...], wanted: dict[str, Any]) -> Found:
    chosen = {"queue" if name == "queues" else name: value for name, value in wanted.items()}
    with progress_bar() as progress:
        return action(*ids, progress=progress, **chosen)


def _change(
    action: Callable[..., Found],
    verb: str,
    *,
    ids: tuple[str, ...],
    everything: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **wanted: Any,
) -> None:
    ids = tuple(id for text in ids for id in text.replace(",", " ").split())
    if ids == ("all",):  # Laravel's spelling
        ids, everything = (), True
    if not (ids or everything or any(wanted.values())):
        raise click.UsageError("Say which failed jobs: give IDs, a filter, or --all.")
    if dry_run:
        found = _call(library.find, ids, wanted)
    elif yes:
        found = _call(action, ids, wanted | {"all": everything})
    else:
        found = _confirm_and_call(action, verb, ids, wanted)
    if dry_run or as_json:
        _print_jobs(found, as_json)
    if not as_json:
        done = {"Retry": "Retried", "Forget": "Forgot"}[verb]
        say(f"{f'Would {verb.lower()}' if dry_run else done} {len(found):,} job(s).")
    _finish(found)


def _confirm_and_call(
    action: Callable[..., Found], verb: str, ids: tuple[str, ...], wanted: dict[str, Any]
) -> Found:
    """Act on the failures that the question covers, and on none that come while it is open."""
    shown = _call(library.find, ids, wanted)
    if not shown:
        return shown
    typed = {text.lower() for text in ids}
    by_id = [job.id.lower() for job in shown if job.key not in typed]
    each_was_named = bool(ids) and len(by_id) == len(set(by_id))
    if not each_was_named:
        click.echo(_table_of(shown[:SHOWN_BEFORE_ASKING]), err=True)
        if len(shown) > SHOWN_BEFORE_ASKING:
            say(f"And {len(shown) - SHOWN_BEFORE_ASKING:,} more. --dry-run lists all.", err=True)
        confirm(f"{verb} these {len(shown):,} failed job(s)?")
    with progress_bar() as progress:
        done = action(shown, progress=progress)
    if done.missing and done.complete:
        say(f"{len(done.missing):,} had been retried or forgotten in the meantime.", err=True)
    done.missing = shown.missing
    done.complete &= shown.complete
    return done


def _print_jobs(jobs: list[FailedJob], as_json: bool) -> None:
    if as_json:
        print_json([job.summary() for job in jobs])
    elif jobs:
        click.echo(_table_of(jobs))


def _table_of(jobs: list[FailedJob]) -> str:
    rows = ([job.id, job.key, job.job, job.queue, _when(job), job.error] for job in jobs)
    return table(["id", "key", "job", "queue", "failed at", "error"], rows)


def _print_groups(jobs: list[FailedJob], by: str, as_json: bool) -> None:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.job if by == "job" else job.failure.type].append(job)
    rows = [
        {by: key, "count": len(each), "latest": _when(each[0]), "example": each[0].failure.text}
        for key, each in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))


def _when(job: FailedJob) -> str:
    return f"{job.failed_at.astimezone():%Y-%m-%d %H:%M:%S}"


def _whole(job: FailedJob) -> dict[str, Any]:
    whole = job.summary() | {"traceback": job.traceback, "message": job.envelope.dump()}
    try:
        return whole | {"data": None if "key" in (job.envelope.packed or ()) else job.data}
    except (UnreadableMessage, SqsJobsError):
        return whole | {"data": None}


@contextmanager
def _open_privately(file: str) -> Iterator[TextIO]:
    """A new file, which is there afterwards only if it was written whole."""
    if file == "-":
        yield sys.stdout
        return
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise click.UsageError(
            f"Cannot create {file}: {error.strerror}. Name a new file."
        ) from None
    try:
        with open(descriptor, "w") as output:
            yield output
    except BaseException:
        os.remove(file)
        raise


def _finish(found: Found) -> None:
    problems = [f"{job.id} was left: {error}" for job, error in list(found.errors.items())[:5]]
    if len(found.errors) > 5:
        problems.append(f"So were {len(found.errors) - 5:,} more.")
    if found.missing:
        problems.append(
            f"No failed job has the id or key {', '.join(found.missing)}. "
            "If `sqsjobs status` does not list its queue, pass --queue."
        )
    if problems := problems + [PARTIAL] * (not found.complete):
        raise click.ClickException("\n".join(problems))
