"""The front page, and the list of workers."""

from collections import defaultdict
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from sqsjobs.dashboard import charts, queues
from sqsjobs.dashboard.pages import Page
from sqsjobs.operations import controls
from sqsjobs.telemetry import heartbeats, history


class Window(NamedTuple):
    steps: int
    step: int  # minutes
    words: str


WINDOWS = {
    "30m": Window(30, 1, "30 minutes"),
    "3h": Window(60, 3, "3 hours"),
    "24h": Window(72, 20, "24 hours"),
}


class Trends:
    """The history, gathered into the steps of a chart."""

    def __init__(self, window: Window) -> None:
        now = history.this_minute()
        first = (now // window.step - window.steps + 1) * window.step
        self.jobs, minutes = history.since(first)
        self.last_minute = 0  # runs in the last whole one
        self.waiting: defaultdict[str, dict[int, int]] = defaultdict(dict)  # the most in each step
        self.steps = [
            charts.Step(start * 60, min(window.step, now + 1 - start), defaultdict(int))
            for start in range(first, now + 1, window.step)
        ]
        for minute in minutes:
            place = (minute.number - first) // window.step
            for outcome, count in minute.runs.items():
                self.steps[place].runs[outcome] += count
                self.last_minute += count * (minute.number == now - 1)
            for queue, depth in minute.waiting.items():
                self.waiting[queue][place] = max(depth, self.waiting[queue].get(place, 0))


async def show(request: Request) -> Response:
    page, span = Page(request), request.query_params.get("last", "")
    window = WINDOWS[span := span if span in WINDOWS else "30m"]

    def from_store() -> tuple[Trends, list[heartbeats.Worker], list[str]]:
        return Trends(window), heartbeats.workers(), controls.read().paused

    stored = await page.read("history, workers and pausing", from_store)
    trends, workers, paused = stored or (None, [], [])
    counts = await queues.measure_all(page, await queues.shown(page, workers), paused)
    depths = {
        name: charts.area(trends.waiting[name] | {window.steps: status.waiting}, window.steps)
        for name, status in counts.items()
        if trends
    }
    return page.render(
        "overview",
        windows=WINDOWS,
        span=span,
        trends=trends,
        throughput=trends and charts.bars(trends.steps),
        jobs=sorted(trends.jobs.items(), key=lambda row: -row[1].runs) if trends else [],
        workers=workers,
        queues=list(counts.values()),
        depths=depths,
    )


async def show_workers(request: Request) -> Response:
    page = Page(request)
    workers = await page.read("the workers", heartbeats.workers)
    return page.render("workers", workers=workers, beat=heartbeats.INTERVAL_S)
