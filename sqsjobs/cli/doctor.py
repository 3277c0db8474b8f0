"""`sqsjobs doctor`."""

from __future__ import annotations

import signal
import sys
from collections import Counter
from typing import TYPE_CHECKING

import click

from sqsjobs.cli.options import json_option, queues_option, with_app
from sqsjobs.cli.output import print_json, say
from sqsjobs.core.definition import registry

if TYPE_CHECKING:
    from sqsjobs.operations.doctor import Finding

COLORS = {"ok": "green", "problem": "red", "advice": "yellow", "unchecked": "yellow"}


@click.command()
@queues_option("The queues to check. [default: all of the app's]")
@click.option("--rehearse", is_flag=True, help="Instead, run probe jobs on a throwaway queue.")
@json_option
@with_app
def doctor(queues: tuple[str, ...], rehearse: bool, as_json: bool) -> None:
    """Check the queues, store, bucket and Lambda functions, and change nothing.

    Exits with 1 if it finds a problem.
    """
    from sqsjobs.operations.doctor import examine

    if rehearse and queues:
        raise click.UsageError("--rehearse creates a queue of its own. Leave --queue out.")
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not as_json:
            _print_finding(finding)

    if rehearse:
        from sqsjobs.operations.doctor import rehearsal

        # SIGTERM is treated as Ctrl-C, so that a cancelled CI run still deletes its queues.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        rehearsal.rehearse(report)
    else:
        for finding in examine(queues):
            report(finding)
    counts = Counter(finding.status for finding in findings)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        summary = f"{counts['problem'] or 'No'} problem(s) found."
        if counts["unchecked"]:
            summary += f" {counts['unchecked']} check(s) could not be made."
        say(f"\n{summary}", bold=True)
    if not (rehearse or registry.jobs()):
        say("No jobs are loaded, so their needs were not checked. Set SQSJOBS_APP.", err=True)
    sys.exit(1 if counts["problem"] else 0)


def _print_finding(finding: Finding) -> None:
    say(f"{finding.status:<10}", fg=COLORS[finding.status], nl=False)
    say(f"{finding.kind} {finding.name}")
    for line in filter(None, (finding.problem, finding.fix)):
        say(f"{'':<10}{line}")
