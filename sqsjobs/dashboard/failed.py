"""Failed jobs. Reading them hides them for a moment, so the pages show the last scan asked for."""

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
from sqsjobs.dashboard.pages import Page, counted, report
from sqsjobs.errors import ConfigurationError, QueueNotFound
from sqsjobs.failed import FailedJob, Found
from sqsjobs.failed.actions import matcher

FILTERS = "job", "error", "queue", "group", "batch", "since", "type"
MAX_GROUPS, ROWS_IN_GROUP, ROWS_IN_PAGE = 50, 5, 100
MAX_PAYLOAD = 65_536  # characters shown
PARTIAL = "The scan did not see every failed job: another scan or a sweep may be holding some."


class Scan(NamedTuple):
    id: str  # an action names it, and so acts only on the jobs that its page showed
    at: float
    jobs: list[FailedJob]
    complete: bool


class Scans:
    def __init__(self) -> None:
        self.last: Scan | None = None
        self.turn = threading.Lock()  # two at once would hide jobs from each other


async def show(request: Request) -> Response:
    page, last = Page(request), request.app.state.scans.last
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
        partial=PARTIAL,
        filters=filters,
        jobs=jobs,
        groups=sorted(groups.items(), key=lambda group: -len(group[1])),
        max_groups=MAX_GROUPS,
        skip=int(skip) if skip.isdecimal() and len(skip) < 10 else 0,
        rows=ROWS_IN_PAGE if "type" in filters or len(groups) == 1 else ROWS_IN_GROUP,
    )


async def show_job(request: Request) -> Response:
    page, last = Page(request), request.app.state.scans.last
    jobs = _linked(request, last.jobs) if last else []
    if not jobs:
        return report(request, "That job is not in the last scan.", "/failed", good=False)
    job = jobs[0]
    data = await page.read("the payload", job.masked_data)
    text = json.dumps(data, indent=2, ensure_ascii=False) if isinstance(data, dict) else data or ""
    cut = len(text) > MAX_PAYLOAD
    return page.render("failed_job", scan=last, job=job, payload=text[:MAX_PAYLOAD], cut=cut)


def scan(request: Request) -> Response:
    scans, readable = request.app.state.scans, []
    for queue in queues.look_up(request).values():
        with suppress(QueueNotFound, ConfigurationError):  # the page says which, and why
            connections.get().dead_letters(queue)
            readable.append(queue)
    with scans.turn:
        found = library.find(queue=readable) if readable else Found()
        scans.last = Scan(str(uuid4()), clock.now(), list(found), found.complete)
    text = f"Found {counted(len(found), 'failed job')}."
    return report(request, text, "/failed", good=found.complete, **_filters(request))


def retry(request: Request) -> Response:
    return _act(request, library.retry, "Retried")


def forget(request: Request) -> Response:
    return _act(request, library.forget, "Forgot")


def _act(request: Request, action: Callable[..., Found], did: str) -> Response:
    scans, filters = request.app.state.scans, _filters(request)
    with scans.turn:
        last = scans.last
        if not last or last.id != request.query_params.get("scan"):
            text = "Nothing was done: that page showed another scan than the last. Look again."
            return report(request, text, "/failed", good=False, **filters)
        chosen = _matching(last, filters)
        if "id" in request.query_params:
            chosen = _linked(request, chosen)[:1]
        else:
            filters.pop("type", None)  # there will be none of it left to show
        if not chosen:
            return report(request, "Those jobs are gone already.", "/failed", good=False, **filters)
        found = action(chosen)
        # After a whole scan, a failure that was not found is gone too.
        gone = {job.key for job in (chosen if found.complete else found)}
        gone -= {job.key for job in found.errors}
        scans.last = last._replace(jobs=[job for job in last.jobs if job.key not in gone])
    problems = [f"{len(found.errors):,} stayed: {error}" for error in found.errors.values()][:1]
    if found.missing:
        problems.append(f"{len(found.missing):,} had gone already." if found.complete else PARTIAL)
    text = " ".join([f"{did} {counted(len(found), 'job')}.", *problems])
    return report(request, text, "/failed", good=not problems, **filters)


def _linked(request: Request, jobs: list[FailedJob]) -> list[FailedJob]:
    """The failures of the job that the address names. Our own links narrow that to one by key."""
    job_id = request.query_params.get("id")
    key = request.query_params.get("key")
    return [job for job in jobs if job.id == job_id and key in (None, job.key)]


def _filters(request: Request) -> dict[str, str]:
    typed = {name: request.query_params.get(name, "").strip() for name in FILTERS}
    return {name: text for name, text in typed.items() if text}


def _matching(last: Scan, filters: dict[str, str]) -> list[FailedJob]:
    try:
        # From the scan's own time, so that an action takes the same jobs as its page.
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
    queue, kind = filters.get("queue"), filters.get("type")
    return [
        job
        for job in last.jobs
        if queue in (None, job.queue) and kind in (None, job.failure.type) and matches(job)
    ]
