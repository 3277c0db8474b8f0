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
    """Return the dashboard as an ASGI app, to mount in your own. Import your jobs first.

    Args:
        authorize: Called with each request, and may be `async`. Only `True` lets the request in.
            A Starlette response, such as a redirect to your login page, is sent instead. Anything
            else gives 403.
        hosts: The host names under which the site is served. Any other gives 400.
        queues: The queues to show. The default is all of the app's.

    Raises:
        ConfigurationError: `authorize` is not a function, or a host or queue name is not valid.

    Example:
        app.mount("/jobs", create_app(authorize=is_admin, hosts=["admin.example.com"]))
    """
    if not callable(authorize):
        raise ConfigurationError("authorize must be a function from a request to True or False.")
    try:
        named = [queue_reference(queue) for queue in _as_list(queues)]
    except ValueError as error:
        raise ConfigurationError(f"{error}.") from None
    app = Starlette(
        routes=ROUTES,
        middleware=[Middleware(Guard, authorize=authorize, hosts=host_names(_as_list(hosts)))],
        exception_handlers=dict.fromkeys((HTTPException, SqsJobsError), pages.error_page),
    )
    app.state.queues = named
    app.state.scans = failed.ScanState()
    return app


def _as_list(names: Sequence[str]) -> Sequence[str]:
    """Accept one string of names separated by commas, as well as a list."""
    return names.split(",") if isinstance(names, str) else names
