"""Which queues the dashboard shows; measuring, pausing and resuming them."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from sqsjobs.connections.base import short_name
from sqsjobs.core.definition import registry
from sqsjobs.dashboard.pages import Page, report
from sqsjobs.errors import SqsJobsError
from sqsjobs.operations import controls
from sqsjobs.operations.queues import Status, measure
from sqsjobs.telemetry import heartbeats


def shown(request: Request, workers: Iterable[heartbeats.Worker]) -> dict[str, str]:
    """Each queue, by the name that the pages use."""
    worked_on = [queue for worker in workers for queue in worker.queues]
    found: dict[str, str] = {}
    for queue in request.app.state.queues or registry.queues() + worked_on:
        found.setdefault(short_name(queue), queue)
    return found


def look_up(request: Request) -> dict[str, str]:
    """The same, for a caller that has not read the workers."""
    with suppress(SqsJobsError):
        return shown(request, heartbeats.workers())
    return shown(request, ())


async def measure_all(
    page: Page, queues: dict[str, str], paused: Collection[str] = ()
) -> dict[str, Status]:
    readings = (page.read(f"the queue {name}", measure, queues[name], paused) for name in queues)
    return {status.queue: status for status in await asyncio.gather(*readings) if status}


def pause(request: Request) -> Response:
    controls.pause(queue := _chosen(request))
    text = f"Workers will leave {short_name(queue)} alone within {controls.READ_EVERY}s."
    return report(request, f"{text} Lambda is not paused.", "/")


def resume(request: Request) -> Response:
    controls.resume(queue := _chosen(request))
    return report(request, f"Workers will take from {short_name(queue)} again.", "/")


def _chosen(request: Request) -> str:
    if queue := look_up(request).get(request.query_params.get("queue", "")):
        return queue
    raise HTTPException(404, "That is not one of the dashboard's queues.")
