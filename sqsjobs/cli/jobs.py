"""`sqsjobs jobs` and `sqsjobs dispatch`."""

import logging
import sys
from contextlib import redirect_stdout
from difflib import get_close_matches
from typing import Any, cast

import click
from pydantic import ValidationError

from sqsjobs import settings
from sqsjobs._util import durations
from sqsjobs._util.logs import log
from sqsjobs._util.tracebacks import format_traceback
from sqsjobs.cli.options import DURATION, QUEUE, json_option, require_jobs, with_app
from sqsjobs.cli.output import print_json, print_table, say
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.job import Job
from sqsjobs.core.message.envelope import explain
from sqsjobs.errors import SqsJobsError


@click.command()
@json_option
@with_app
def jobs(as_json: bool) -> None:
    """List the app's jobs and their options."""
    require_jobs()
    rows = [_describe(name, cls) for name, cls in registry.jobs().items()]
    if as_json:
        return print_json(rows)
    table_rows = []
    for row in rows:
        timeout = durations.show(row["timeout"])
        fields = ", ".join(row["fields"])
        table_rows.append([row["job"], row["queue"], row["tries"], timeout, fields])
    print_table(["job", "queue", "tries", "timeout", "fields"], table_rows)


@click.command()
@click.argument("name", metavar="JOB")
@click.argument("fields", metavar="[JSON]", default="{}")
@click.option("--delay", type=DURATION, help="Like 90s, 15m or 3d.")
@click.option("--queue", "-q", type=QUEUE, help="In place of the job's own.")
@click.option("--group", help="The FIFO group, or the tenant.")
@click.option("--sync", is_flag=True, help="Run it here and now.")
@json_option
@with_app
def dispatch(name: str, fields: str, sync: bool, as_json: bool, **routing: Any) -> None:
    """Queue one job. JSON holds its fields; `-` reads them from standard input."""
    cls = cast(type[Job], _find_job_class(name.strip()))
    job_connection = registry.options_of(cls).connection or settings.current().connection
    connection = "sync" if sync else job_connection.lower()
    if connection == "memory":
        raise click.ClickException(
            "The memory connection ends with this command, so the job would be lost. "
            "Pass --sync, or set SQSJOBS_CONNECTION."
        )
    if sync and routing["delay"]:
        raise click.UsageError("--sync runs the job now, so it takes no --delay.")
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if fields == "-" else fields
    try:
        job = cls.model_validate_json(text, by_name=True)
    except ValidationError as error:
        example = ", ".join(f'"{field}": ...' for field in cls.model_fields)
        raise click.UsageError(f"{explain(error)}.\n{cls.__name__} takes '{{{example}}}'") from None
    log.addFilter(_should_log)
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            receipt = job.dispatch_sync(**routing) if sync else job.dispatch(**routing)
    except SqsJobsError:
        raise
    except Exception as error:  # The job ran here, on the sync connection, and raised this.
        say(format_traceback(error).rstrip(), err=True)
        sys.exit(1)
    if as_json:
        return print_json(receipt._asdict())
    if receipt.status == "queued":
        verb = {"sync": "Ran", "null": "Dropped"}.get(connection, "Queued")
    else:
        verb = receipt.status.capitalize()
    say(f"{verb} {registry.name_of(cls)} {receipt.id}")


def _should_log(record: logging.LogRecord) -> bool:
    """Leave the job's own error out of the log, because `dispatch` prints its traceback."""
    error = record.exc_info[1] if record.exc_info else None
    if not error or isinstance(error, SqsJobsError):
        return True
    is_job_outcome = hasattr(record, "sqsjobs")
    return not is_job_outcome


def _describe(name: str, cls: type[JobBase]) -> dict[str, Any]:
    options = registry.options_of(cls)
    return {
        "job": name,
        "queue": options.queue or settings.current().queue,
        "tries": options.tries,
        "backoff": options.backoff,
        "timeout": options.timeout,
        "fields": list(cls.model_fields),
    }


def _find_job_class(name: str) -> type[JobBase]:
    """Find a job by its full name, or by the last parts of it in any letter case."""
    require_jobs()
    exact = registry.find(name)
    if exact:
        return exact
    known = registry.jobs()
    matches = [each for each in known if f".{each}".lower().endswith(f".{name.lower()}")]
    if len(matches) == 1:
        return known[matches[0]]

    suggestions = matches
    if not matches:
        by_class_name = {each.rpartition(".")[2]: each for each in known}
        similar = get_close_matches(name.rpartition(".")[2], by_class_name, n=1)
        suggestions = [by_class_name[class_name] for class_name in similar]
    hint = f"Did you mean {' or '.join(suggestions)}?" if suggestions else "See sqsjobs jobs."
    how_many = "more than one" if matches else "no"
    raise click.ClickException(f"There is {how_many} job named {name!r}. {hint}")
