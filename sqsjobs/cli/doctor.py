"""`sqsjobs doctor`."""

import sys
from collections import Counter

import click

from sqsjobs.cli.options import json_option, queues_option, with_app
from sqsjobs.cli.output import print_json, say
from sqsjobs.core.definition import registry

COLORS = {"ok": "green", "problem": "red", "advice": "yellow", "unchecked": "yellow"}


@click.command()
@queues_option("The queues to check. [default: those that the app's jobs name]")
@json_option
@with_app
def doctor(queues: tuple[str, ...], as_json: bool) -> None:
    """Check the queues, store, bucket and Lambda functions, and change nothing.

    Exits with 1 if it finds a problem.
    """
    from sqsjobs.operations.doctor import examine

    findings = list(examine(queues))
    counts = Counter(finding.status for finding in findings)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for status, kind, name, problem, fix in findings:
            say(f"{status:<10}", fg=COLORS[status], nl=False)
            say(f"{kind} {name}")
            for line in filter(None, (problem, fix)):
                say(f"{'':<10}{line}")
        unchecked = f" {counts['unchecked']} check(s) could not be made." * ("unchecked" in counts)
        say(f"\n{counts['problem'] or 'No'} problem(s) found.{unchecked}", bold=True)
    if not registry.jobs():
        say("No jobs are loaded, so their needs were not checked. Set SQSJOBS_APP.", err=True)
    sys.exit(1 if counts["problem"] else 0)
