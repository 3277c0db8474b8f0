"""The pages of failed jobs.

A scan hides failed jobs from other readers for a moment, so it is made only on request. The pages
show the result of the last scan, and an action applies only to jobs that its page showed.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import uuid4

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sqsjobs import connections
from sqsjobs import failed as library
from sqsjobs._util import clock, durations
from sqsjobs.dashboard import queues
from sqsjobs.dashboard.pages import Page, counted, redirect_with_notice
from sqsjobs.errors import ConfigurationError, QueueNotFound
from sqsjobs.failed import FailedJob, Found
from sqsjobs.failed.selection import matcher

FILTERS = "job", "error", "queue", "group", "batch", "since", "type"
MAX_GROUPS = 50
ROWS_IN_GROUP = 5
ROWS_IN_PAGE = 100
MAX_PAYLOAD_CHARACTERS = 65_536
HELD_ELSEWHERE = "The scan did not see every failed job: another scan or a sweep is holding some."
UNCONFIRMED = (
    "SQS counts more failed jobs than the scan saw. That is usual just after a retry or a forget."
)


class SavedScan(NamedTuple):
    """The result of a scan. An action names its `id`, to prove that its page showed this one."""

    id: str
    at: float
    jobs: list[FailedJob]
    warning: str | None  # Why the list may be incomplete.


class ScanState:
    """The app's last scan, and a lock that keeps two scans from hiding jobs from each other."""

    def __init__(self) -> None:
        self.last: SavedScan | None = None
        self.lock = threading.Lock()


async def show(request: Request) -> Response:
    """Show the last scan's jobs, filtered, and grouped by the type of their error."""
    page = Page(request)
    last = request.app.state.scans.last
    workers = await page.read("the workers' queues", queues.live_workers)
    counts = await queues.measure_all(page, await queues.shown(page, workers or []))
    filters = _filters(request)
    jobs = _matching(last, filters) if last else []
    groups = defaultdict(list)
    for job in jobs:
        groups[job.failure.type].append(job)
    skip = request.query_params.get("skip", "")
    return page.render(
        "failed",
        queues=list(counts.values()),
        scan=last,
        filters=filters,
        jobs=jobs,
        groups=sorted(groups.items(), key=lambda group: -len(group[1])),
        max_groups=MAX_GROUPS,
        skip=int(skip) if skip.isdecimal() and len(skip) < 10 else 0,
        rows=ROWS_IN_PAGE if "type" in filters or len(groups) == 1 else ROWS_IN_GROUP,
    )


async def show_job(request: Request) -> Response:
    """Show one failure from the last scan, with its traceback and its masked payload."""
    page = Page(request)
    last = request.app.state.scans.last
    jobs = _requested_failures(request, last.jobs) if last else []
    if not jobs:
        return redirect_with_notice(
            request, "That job is not in the last scan.", "/failed", good=False
        )
    job = jobs[0]
    data = await page.read("the payload", job.masked_data)
    text = json.dumps(data, indent=2, ensure_ascii=False) if isinstance(data, dict) else data or ""
    cut = len(text) > MAX_PAYLOAD_CHARACTERS
    return page.render(
        "failed_job", scan=last, job=job, payload=text[:MAX_PAYLOAD_CHARACTERS], cut=cut
    )


def scan(request: Request) -> Response:
    """Scan the dead-letter queues, and keep the result for the pages."""
    scans = request.app.state.scans
    readable = []
    for queue in queues.look_up(request).values():
        with suppress(QueueNotFound, ConfigurationError):  # The page reports these queues.
            connections.get().dead_letters(queue)
            readable.append(queue)
    with scans.lock:
        found = library.find(queue=readable) if readable else Found()
        scans.last = SavedScan(str(uuid4()), clock.now(), list(found), _warning(found))
    text = f"Found {counted(len(found), 'failed job')}."
    return redirect_with_notice(
        request, text, "/failed", good=not found.held_elsewhere, **_filters(request)
    )


def retry(request: Request) -> Response:
    """Retry the jobs of the last scan that the query selects."""
    return _act(request, library.retry, "Retried")


def forget(request: Request) -> Response:
    """Delete the jobs of the last scan that the query selects."""
    return _act(request, library.forget, "Forgot")


def _act(request: Request, action: Callable[..., Found], past_tense: str) -> Response:
    scans = request.app.state.scans
    filters = _filters(request)
    with scans.lock:
        last = scans.last
        if not last or last.id != request.query_params.get("scan"):
            text = "Nothing was done, because that page showed an earlier scan. Look again."
            return redirect_with_notice(request, text, "/failed", good=False, **filters)
        chosen = _matching(last, filters)
        if "id" in request.query_params:
            chosen = _requested_failures(request, chosen)[:1]
        else:
            filters.pop("type", None)  # No job of that type will be left to show.
        if not chosen:
            text = "Nothing was done, because those jobs are no longer in the list."
            return redirect_with_notice(request, text, "/failed", good=False, **filters)
        found = action(chosen)
        # A job that was not found stays in the list, unless the scan was complete.
        gone = {job.key for job in (chosen if found.complete else found)}
        gone -= {job.key for job in found.errors}
        scans.last = last._replace(jobs=[job for job in last.jobs if job.key not in gone])
    problems = []
    if found.errors:
        first_error = next(iter(found.errors.values()))
        problems.append(f"{len(found.errors):,} stayed: {first_error}")
    if found.missing:
        # No scan can prove that a job is gone, so this says only what is known.
        reason = _warning(found) or "Someone else may have retried or forgotten them."
        problems.append(f"{len(found.missing):,} could not be found. {reason}")
    text = " ".join([f"{past_tense} {counted(len(found), 'job')}.", *problems])
    return redirect_with_notice(request, text, "/failed", good=not problems, **filters)


def _warning(found: Found) -> str | None:
    if found.complete:
        return None
    return HELD_ELSEWHERE if found.held_elsewhere else UNCONFIRMED


def _requested_failures(request: Request, jobs: list[FailedJob]) -> list[FailedJob]:
    """Return the failures of the job id in the query, or only the one whose key is there too."""
    job_id = request.query_params.get("id")
    key = request.query_params.get("key")
    return [job for job in jobs if job.id == job_id and key in (None, job.key)]


def _filters(request: Request) -> dict[str, str]:
    typed = {name: request.query_params.get(name, "").strip() for name in FILTERS}
    return {name: text for name, text in typed.items() if text}


def _matching(last: SavedScan, filters: dict[str, str]) -> list[FailedJob]:
    try:
        # The age counts from the time of the scan, so that an action matches the same jobs as the
        # page from which it came.
        since = max(last.at - durations.parse(filters["since"]), 0) if "since" in filters else 0
    except ValueError as error:
        raise HTTPException(400, f"{error}.") from None
    job = filters.get("job", "")
    matches = matcher(
        {
            "job": job if "*" in job else f"*{job}*",
            "error": filters.get("error"),
            "group": filters.get("group"),
            "batch": filters.get("batch"),
            "since": datetime.fromtimestamp(since, UTC),
        }
    )
    queue = filters.get("queue")
    error_type = filters.get("type")
    return [
        job
        for job in last.jobs
        if queue in (None, job.queue) and error_type in (None, job.failure.type) and matches(job)
    ]
