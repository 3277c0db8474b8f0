"""The schedule, as the app's modules declare it."""

from starlette.requests import Request
from starlette.responses import Response

from sqsjobs import scheduler
from sqsjobs.dashboard.pages import Page


def show(request: Request) -> Response:
    """Show the schedule's entries, with the next one that is due first."""
    entries = sorted(scheduler.entries(), key=lambda entry: entry.next_at.timestamp())
    return Page(request).render("schedule", entries=entries)
