"""The front page, and the list of workers."""

from collections import defaultdict
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from sqsjobs.dashboard import charts, queues
from sqsjobs.dashboard.pages import Page
from sqsjobs.operations import controls
from sqsjobs.telemetry import heartbeats, history


class TimeSpan(NamedTuple):
    """A period that the charts can show, and how it is divided into columns."""

    steps: int
    step_minutes: int
    label: str


TIME_SPANS = {
    "30m": TimeSpan(30, 1, "30 minutes"),
    "3h": TimeSpan(60, 3, "3 hours"),
    "24h": TimeSpan(72, 20, "24 hours"),
}


class Trends:
    """The history of a time span, summed for the charts.

    Attributes:
        jobs: The totals for each queue and job.
        steps: The runs in each column of the throughput chart.
        waiting: For each queue, its greatest depth in each step that has a sample.
        runs_last_minute: The runs in the last whole minute.
    """

    def __init__(self, span: TimeSpan) -> None:
        now = history.this_minute()
        first = (now // span.step_minutes - span.steps + 1) * span.step_minutes
        self.jobs, minutes = history.since(first)
        self.runs_last_minute = 0
        self.waiting: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self.steps = [
            charts.Step(start * 60, min(span.step_minutes, now + 1 - start), defaultdict(int))
            for start in range(first, now + 1, span.step_minutes)
        ]
        for minute in minutes:
            position = (minute.number - first) // span.step_minutes
            for outcome, count in minute.runs.items():
                self.steps[position].runs[outcome] += count
                if minute.number == now - 1:
                    self.runs_last_minute += count
            for queue, depth in minute.waiting.items():
                self.waiting[queue][position] = max(depth, self.waiting[queue].get(position, 0))


async def show(request: Request) -> Response:
    """Show the throughput, the queues' counts and each job's run times."""
    page = Page(request)
    span_name = request.query_params.get("last", "")
    if span_name not in TIME_SPANS:
        span_name = "30m"
    span = TIME_SPANS[span_name]

    def from_store() -> tuple[Trends, list[heartbeats.Worker], list[str]]:
        return Trends(span), heartbeats.workers(), controls.read().paused

    stored = await page.read("history, workers and pausing", from_store)
    trends, workers, paused = stored or (None, [], [])
    counts = await queues.measure_all(page, await queues.shown(page, workers), paused)
    depths = {
        name: charts.area(trends.waiting[name] | {span.steps: status.waiting}, span.steps)
        for name, status in counts.items()
        if trends
    }
    return page.render(
        "overview",
        span_names=list(TIME_SPANS),
        span_name=span_name,
        span=span,
        trends=trends,
        throughput=trends and charts.bars(trends.steps),
        jobs=sorted(trends.jobs.items(), key=lambda row: -row[1].runs) if trends else [],
        workers=workers,
        queues=list(counts.values()),
        depths=depths,
    )


async def show_workers(request: Request) -> Response:
    """Show the workers that have sent a heartbeat lately."""
    page = Page(request)
    workers = await page.read("the workers", heartbeats.workers)
    return page.render("workers", workers=workers, heartbeat_seconds=heartbeats.INTERVAL_S)
