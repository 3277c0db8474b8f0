"""The `sqsjobs failed` commands, which list, show, retry, forget, export and sweep failed jobs."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TextIO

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
ERRORS_SHOWN = 5
UNCONFIRMED = (
    "SQS counts more failed jobs than could be read. That is usual for a minute after a retry "
    "or a forget. If someone else has just begun a scan, run this again in a minute."
)
PARTIAL = (
    "The scan did not see every failed job. Another scan or a sweep may be holding some, "
    "or SQS's counts may be lagging. Run this again in a minute."
)


class _Change(NamedTuple):
    """Retrying or forgetting, and the words for it."""

    apply: Callable[..., Found]
    verb: str
    past_tense: str


def _stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine decorators into one, so that commands can share a set of options."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


filter_options = _stacked(
    queues_option(APP_QUEUES),
    click.option("--job", help="A name, with or without its module; * matches anything."),
    click.option("--group", help="A FIFO group or tenant."),
    click.option("--batch", help="A batch's id."),
    click.option("--error", help="Text in the error's type or message."),
    click.option("--since", type=MOMENT, help="Like 2h, 3d or 2027-01-31T14:00 (local time)."),
    click.option("--until", type=MOMENT),
)
change_options = _stacked(
    click.argument("ids", nargs=-1),
    click.option("--all", "everything", is_flag=True, help="Every failed job."),
    filter_options,
    click.option("--dry-run", is_flag=True, help="Only list them."),
    yes_option,
    json_option,
)


@click.group()
def failed() -> None:
    """List, inspect, retry and forget failed jobs."""


@failed.command("list")
@filter_options
@click.option("--by", type=click.Choice(["job", "error"], case_sensitive=False), help="Count them.")
@json_option
@with_app
def list_(by: str | None, as_json: bool, **filters: Any) -> None:
    """List failed jobs, newest first."""
    found = _run(library.find, (), filters)
    if by:
        _print_groups(found, by, as_json)
    else:
        _print_jobs(found, as_json)
    if not (found or as_json):
        queues = filters["queues"] or known_queues.find(
            connections.get(), known_queues.REFRESH_EVERY
        )
        say(f"No failed jobs found on {', '.join(queues)}.")
    _report_problems(found)


@failed.command()
@click.argument("id")
@queues_option(APP_QUEUES)
@json_option
@with_app
def show(id: str, as_json: bool, **filters: Any) -> None:
    """Show a failure's payload and traceback, by its key or its job's id. Secrets are masked."""
    found = _run(library.find, (id,), filters)
    if not found:
        _report_problems(found)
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
@change_options
@click.option("--rate", type=click.FloatRange(0, min_open=True), help="At most so many a second.")
@with_app
def retry(rate: float | None, **arguments: Any) -> None:
    """Queue failed jobs again, with the same ids and fresh tries. IDS are job ids or keys."""
    # A retry destroys nothing, so a script is not asked to confirm it.
    arguments["yes"] |= not sys.stdin.isatty()
    _make_change(_Change(partial(library.retry, rate=rate), "Retry", "Retried"), **arguments)


@failed.command()
@change_options
@with_app
def forget(**arguments: Any) -> None:
    """Delete failed jobs for good. IDS are job ids or keys."""
    _make_change(_Change(library.forget, "Forget", "Forgot"), **arguments)


@failed.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@filter_options
@json_option
@with_app
def export(file: str, as_json: bool, **filters: Any) -> None:
    """Write failed jobs whole, secrets included, as JSON lines. They stay where they are."""
    with _open_privately(file) as output:
        found = _run(library.find, (), filters)
        if as_json:
            print(json.dumps([_exported(job) for job in found]), file=output)
        else:
            output.writelines(json.dumps(_exported(job)) + "\n" for job in found)
    # An export may serve as a backup, so here any doubt is an error.
    if not found.complete:
        raise click.ClickException(PARTIAL)


@failed.command()
@queues_option(APP_QUEUES)
@json_option
@with_app
def sweep(queues: tuple[str, ...], as_json: bool) -> None:
    """Renew records before SQS expires them, and queue redriven jobs again. Workers do this too."""
    with progress_bar() as progress:
        swept = library.sweep(queues, progress)
    if as_json:
        print_json([result._asdict() for result in swept])
    else:
        rows = ([result.queue, result.seen, result.renewed, result.requeued] for result in swept)
        print_table(["queue", "seen", "renewed", "requeued"], rows)
    for result in swept:
        if result.errors:
            raise click.ClickException(result.errors[0])
        if result.held_elsewhere:
            raise click.ClickException(PARTIAL)
    if not all(result.complete for result in swept):
        say(UNCONFIRMED, err=True)


def _run(action: Callable[..., Found], ids: tuple[str, ...], filters: dict[str, Any]) -> Found:
    """Call a function of the library with the command's filters, under a progress bar."""
    chosen = {"queue" if name == "queues" else name: value for name, value in filters.items()}
    with progress_bar() as progress:
        return action(*ids, progress=progress, **chosen)


def _make_change(
    change: _Change,
    *,
    ids: tuple[str, ...],
    everything: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    ids = tuple(id for text in ids for id in text.replace(",", " ").split())
    if ids == ("all",):  # This is how Laravel spells --all.
        ids = ()
        everything = True
    if not (ids or everything or any(filters.values())):
        raise click.UsageError("Say which failed jobs: give IDs, a filter, or --all.")
    if dry_run:
        found = _run(library.find, ids, filters)
    elif yes:
        found = _run(change.apply, ids, filters | {"all": everything})
    else:
        found = _confirm_and_apply(change, ids, filters)
    if dry_run or as_json:
        _print_jobs(found, as_json)
    if not as_json:
        action = f"Would {change.verb.lower()}" if dry_run else change.past_tense
        say(f"{action} {len(found):,} job(s).")
    _report_problems(found)


def _confirm_and_apply(change: _Change, ids: tuple[str, ...], filters: dict[str, Any]) -> Found:
    """Act on the failures that the question covers, and on none that come while it is open."""
    shown = _run(library.find, ids, filters)
    if not shown:
        return shown
    typed = {text.lower() for text in ids}
    # An id that turns out to have several failures does not name any one of them.
    matched_ids = [job.id.lower() for job in shown if job.key not in typed]
    each_was_named = bool(ids) and len(matched_ids) == len(set(matched_ids))
    if not each_was_named:
        click.echo(_table_of(shown[:SHOWN_BEFORE_ASKING]), err=True)
        if len(shown) > SHOWN_BEFORE_ASKING:
            say(f"And {len(shown) - SHOWN_BEFORE_ASKING:,} more. --dry-run lists all.", err=True)
        confirm(f"{change.verb} these {len(shown):,} failed job(s)?")
    with progress_bar() as progress:
        done = change.apply(shown, progress=progress)
    if done.missing:
        say(f"{len(done.missing):,} could not be found any more.", err=True)
    done.missing = shown.missing
    done.complete &= shown.complete
    done.held_elsewhere |= shown.held_elsewhere
    return done


def _print_jobs(jobs: list[FailedJob], as_json: bool) -> None:
    if as_json:
        print_json([job.summary() for job in jobs])
    elif jobs:
        click.echo(_table_of(jobs))


def _table_of(jobs: list[FailedJob]) -> str:
    rows = ([job.id, job.key, job.job, job.queue, _local_time(job), job.error] for job in jobs)
    return table(["id", "key", "job", "queue", "failed at", "error"], rows)


def _print_groups(jobs: list[FailedJob], by: str, as_json: bool) -> None:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.job if by == "job" else job.failure.type].append(job)
    rows = [
        {
            by: key,
            "count": len(each),
            "latest": _local_time(each[0]),
            "example": each[0].failure.text,
        }
        for key, each in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))


def _local_time(job: FailedJob) -> str:
    return f"{job.failed_at.astimezone():%Y-%m-%d %H:%M:%S}"


def _exported(job: FailedJob) -> dict[str, Any]:
    """Return all that is known of a job. An encrypted payload stays encrypted, in `message`."""
    whole = job.summary() | {"traceback": job.traceback, "message": job.envelope.dump()}
    try:
        return whole | {"data": None if "key" in (job.envelope.packed or ()) else job.data}
    except (UnreadableMessage, SqsJobsError):
        return whole | {"data": None}


@contextmanager
def _open_privately(file: str) -> Iterator[TextIO]:
    """Open a new file that only its owner can read. It is removed unless it is written whole."""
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


def _report_problems(found: Found) -> None:
    """Exit with an error if a job was left, was not found, or was held by another reader."""
    problems = [f"{job.id} was left: {error}" for job, error in found.errors.items()]
    if len(problems) > ERRORS_SHOWN:
        problems[ERRORS_SHOWN:] = [f"So were {len(problems) - ERRORS_SHOWN:,} more."]
    if found.missing:
        problems.append(
            f"No failed job was found with the id or key {', '.join(found.missing)}. "
            "If `sqsjobs status` does not list its queue, pass --queue."
        )
    if found.held_elsewhere:
        problems.append(PARTIAL)
    elif not found.complete:
        say(UNCONFIRMED, err=True)
    if problems:
        raise click.ClickException("\n".join(problems))
