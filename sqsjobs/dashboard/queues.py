"""Which queues the dashboard shows; measuring, pausing and resuming them."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sqsjobs import connections
from sqsjobs.connections.base import short_name
from sqsjobs.dashboard.pages import Page, redirect_with_notice
from sqsjobs.errors import SqsJobsError
from sqsjobs.operations import controls, known_queues
from sqsjobs.operations.queues import Status, measure
from sqsjobs.telemetry import heartbeats


async def shown(page: Page, workers: Iterable[heartbeats.Worker]) -> dict[str, str]:
    """Return the queues to show, by their short names. The page says if some may be missing."""
    chosen = page.request.app.state.queues
    if chosen:
        return _by_name(chosen)
    known = await page.read(
        "queues that the code does not name",
        lambda: known_queues.find(connections.get(), known_queues.REFRESH_EVERY),
    )
    return _by_name((known or known_queues.named()) + _worked_on(workers))


def look_up(request: Request) -> dict[str, str]:
    """Return the same queues as `shown`, without its cache, for an action to use."""
    chosen = request.app.state.queues
    return _by_name(chosen or known_queues.find(connections.get()) + _worked_on(live_workers()))


def live_workers() -> list[heartbeats.Worker]:
    """Return the workers that are alive, or an empty list if the store cannot say."""
    with suppress(SqsJobsError):
        return heartbeats.workers()
    return []


def _worked_on(workers: Iterable[heartbeats.Worker]) -> list[str]:
    return [queue for worker in workers for queue in worker.queues]


def _by_name(queues: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for queue in queues:
        found.setdefault(short_name(queue), queue)
    return found


async def measure_all(
    page: Page, queues: dict[str, str], paused: Collection[str] = ()
) -> dict[str, Status]:
    """Count the jobs on each queue, in parallel. A queue that does not answer is left out."""
    readings = (page.read(f"the queue {name}", measure, queues[name], paused) for name in queues)
    return {status.queue: status for status in await asyncio.gather(*readings) if status}


def pause(request: Request) -> Response:
    """Pause the queue that the query names."""
    queue = _requested_queue(request)
    controls.pause(queue)
    text = f"Workers will leave {short_name(queue)} alone within {controls.READ_EVERY}s."
    return redirect_with_notice(request, f"{text} Lambda is not paused.", "/")


def resume(request: Request) -> Response:
    """Resume the queue that the query names."""
    queue = _requested_queue(request)
    controls.resume(queue)
    return redirect_with_notice(request, f"Workers will take from {short_name(queue)} again.", "/")


def _requested_queue(request: Request) -> str:
    queue = look_up(request).get(request.query_params.get("queue", ""))
    if not queue:
        raise HTTPException(404, "That is not one of the dashboard's queues.")
    return queue
