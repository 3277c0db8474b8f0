"""`--health-port`: `/live`, `/ready` and `/metrics`.

`/live` fails only when the worker is stuck, and `/ready` whenever it takes no work.
"""

import asyncio

from aiohttp import web

from sqsjobs.errors import ConfigurationError
from sqsjobs.telemetry import prometheus
from sqsjobs.telemetry.metrics import RunCounts
from sqsjobs.worker.supervisor import Supervisor

STUCK_AFTER_S = 120


def status(worker: Supervisor) -> str:
    """Return the worker's state in one word. The manual's page on the worker lists them."""
    if worker.poller.has_hung_poll() or worker.now() - worker.pool.last_ready_at > STUCK_AFTER_S:
        return "stuck"
    if worker.stopping:
        return "draining"
    if not worker.pool.has_started:
        return "starting"
    if worker.poller.is_failing:
        return "disconnected"
    return "busy" if worker.pool.job_count else "ready"


async def serve(worker: Supervisor, host: str, port: int) -> None:
    """Answer on that address until cancelled."""
    runs = RunCounts()
    worker.observers.append(runs.count)

    async def answer(request: web.BaseRequest) -> web.Response:
        running = len(worker.pool.running_jobs())
        if request.path == "/metrics":
            text = prometheus.render(runs, running=running, slots=worker.config.slots)
            return web.Response(text=text)
        state = status(worker)
        is_good = state != "stuck" if request.path == "/live" else state in ("ready", "busy")
        body = {"status": state, "running": running, "jobs_run": worker.jobs_run}
        return web.json_response(body, status=200 if is_good else 503)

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
