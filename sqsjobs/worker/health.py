"""`--health-port`. `/live` fails only when the worker is stuck; `/ready` if it takes no work."""

import asyncio
import time
from collections.abc import Callable, Mapping

from aiohttp import web

from sqsjobs.errors import ConfigurationError
from sqsjobs.worker.supervisor import Supervisor

STUCK_AFTER = 120


def status(worker: Supervisor) -> str:
    now = time.monotonic()
    if worker.intake.overdue(now) or now - worker.pool.ready_at > STUCK_AFTER:
        return "stuck"
    if worker.stopping:
        return "draining"
    if not worker.pool.has_started:
        return "starting"
    if worker.intake.failing:
        return "disconnected"
    return "busy" if worker.pool.load else "ready"


async def serve(
    worker: Supervisor, host: str, port: int, pages: Mapping[str, Callable[[], str]]
) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        if page := pages.get(request.path):
            return web.Response(text=page())
        state = status(worker)
        good = state != "stuck" if request.path == "/live" else state in ("ready", "busy")
        body = {"status": state, "running": worker.pool.load, "jobs_run": worker.jobs_run}
        return web.json_response(body, status=200 if good else 503)

    server = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    await server.setup()
    try:
        await web.TCPSite(server, host, port).start()
        await asyncio.Event().wait()
    except OSError as error:
        text = f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --health-port."
        raise ConfigurationError(text) from None
    finally:
        await server.cleanup()
