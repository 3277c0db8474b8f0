"""The routes. Whatever changes something, or reads a dead-letter queue, is a POST."""

from collections.abc import Sequence
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.dashboard import batches, failed, overview, pages, queues, schedule
from sqsjobs.dashboard.guard import LOOPBACK, Authorize, Guard, host_names
from sqsjobs.errors import ConfigurationError, SqsJobsError

ROUTES = [
    Route("/", overview.show),
    Route("/workers", overview.show_workers),
    Route("/queues/pause", queues.pause, methods=["POST"]),
    Route("/queues/resume", queues.resume, methods=["POST"]),
    Route("/failed", failed.show),
    Route("/failed/job", failed.show_job),
    Route("/failed/scan", failed.scan, methods=["POST"]),
    Route("/failed/retry", failed.retry, methods=["POST"]),
    Route("/failed/forget", failed.forget, methods=["POST"]),
    Route("/batches", batches.show),
    Route("/batches/cancel", batches.cancel, methods=["POST"]),
    Route("/schedule", schedule.show),
    Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
]


def create_app(
    *, authorize: Authorize, hosts: Sequence[str] = LOOPBACK, queues: Sequence[str] = ()
) -> Starlette:
    """The dashboard, to mount in your own app. Import your jobs first.

    `authorize` is given each request, and may be `async`. Only `True` lets it in; a Starlette
    response, such as a redirect to your login, is sent instead. `hosts` are the names under which
    the site is served. `queues` default to all of the app's.
    """
    if not callable(authorize):
        raise ConfigurationError("authorize must be a function from a request to True or False.")
    try:
        named = [queue_reference(queue) for queue in _several(queues)]
    except ValueError as error:
        raise ConfigurationError(f"{error}.") from None
    app = Starlette(
        routes=ROUTES,
        middleware=[Middleware(Guard, authorize=authorize, hosts=host_names(_several(hosts)))],
        exception_handlers=dict.fromkeys((HTTPException, SqsJobsError), pages.problem),
    )
    app.state.queues, app.state.scans = named, failed.Scans()
    return app


def _several(names: Sequence[str]) -> Sequence[str]:
    return names.split(",") if isinstance(names, str) else names
