"""`sqsjobs jobs` and `sqsjobs dispatch`."""

import sys
from difflib import get_close_matches
from typing import Any

import click
from pydantic import ValidationError

from sqsjobs import durations, settings
from sqsjobs.cli.options import DURATION, QUEUE, json_option, require_jobs, with_app
from sqsjobs.cli.output import print_json, print_table, say
from sqsjobs.core import registry
from sqsjobs.envelope import explain
from sqsjobs.errors import SqsJobsError
from sqsjobs.job import Job
from sqsjobs.tracebacks import format_traceback


@click.command()
@json_option
@with_app
def jobs(as_json: bool) -> None:
    """List the app's jobs and their options."""
    require_jobs()
    rows = [_describe(name, cls) for name, cls in registry.jobs().items()]
    if as_json:
        return print_json(rows)
    print_table(
        ["job", "queue", "tries", "timeout", "fields"],
        (
            [r["job"], r["queue"], r["tries"], durations.show(r["timeout"]), ", ".join(r["fields"])]
            for r in rows
        ),
    )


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
    cls = _find(name.strip())
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if fields == "-" else fields
    try:
        job = cls.model_validate_json(text, by_name=True)
    except ValidationError as error:
        example = ", ".join(f'"{field}": ...' for field in cls.model_fields)
        raise click.UsageError(f"{explain(error)}.\n{cls.__name__} takes '{{{example}}}'") from None
    try:
        receipt = job.dispatch_sync(**routing) if sync else job.dispatch(**routing)
    except SqsJobsError:
        raise
    except Exception as error:  # the job's own, on the sync connection
        say(format_traceback(error).rstrip(), err=True)
        sys.exit(1)
    if as_json:
        return print_json(receipt._asdict())
    say(f"{'Ran' if sync else receipt.status.capitalize()} {registry.name_of(cls)} {receipt.id}")


def _describe(name: str, cls: type[Job]) -> dict[str, Any]:
    options = registry.options_of(cls)
    return {
        "job": name,
        "queue": options.queue or settings.current().queue,
        "tries": options.tries,
        "backoff": options.backoff,
        "timeout": options.timeout,
        "fields": list(cls.model_fields),
    }


def _find(name: str) -> type[Job]:
    require_jobs()
    if exact := registry.find(name):
        return exact
    known = registry.jobs()
    found = [each for each in known if f".{each}".lower().endswith(f".{name.lower()}")]
    if len(found) == 1:
        return known[found[0]]
    short = {each.rpartition(".")[2]: each for each in known}
    near = found or [short[one] for one in get_close_matches(name.rpartition(".")[2], short, n=1)]
    hint = f"Did you mean {' or '.join(near)}?" if near else "See sqsjobs jobs."
    raise click.UsageError(f"There is no single job named {name!r}. {hint}")
