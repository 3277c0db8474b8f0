import os
import shutil
import time
from contextlib import suppress

import httpx
import pytest

from tests.backends.servers import empty, started  # noqa: F401
from tests.support import python
from tests.support.site import ROOT, free_port

FULL = bool(os.environ.get("FULL_DRILLS"))
TIMEOUT_S = 1500 if FULL else 120


def open_example(site, name):
    """Copies it to the test's folder, where commands run with only the package in reach."""
    shutil.copytree(ROOT / "examples" / name, site.folder, dirs_exist_ok=True)
    site.set(PYTHONPATH=site.folder, SQSJOBS_APP="jobs")


def is_answering(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, timeout=30)


def ready_worker(site, *flags):
    """Starts a worker, and returns it with the condition that it takes jobs."""
    port = free_port()
    worker = site.work("--health-port", port, *flags)
    url = f"http://127.0.0.1:{port}/ready"
    return worker, lambda: (reply := is_answering(url)) and reply.is_success


def skip_leases(site):
    """After a kill, in place of waiting a minute. The living workers' leases end too."""
    time.sleep(1.5)  # SQS finishes the dead worker's last poll, which must not get its jobs again
    site.sqs.expire()


@pytest.fixture
def serve(site):
    """Starts Python with these arguments and then a port, and returns a client of that server."""

    def start(*arguments):
        port = str(free_port())
        with (site.folder / "server.log").open("ab") as log:
            server = python.start(*arguments, port, stdout=log, stderr=log)
        site.callback(server.wait)
        site.callback(server.kill)
        url = f"http://127.0.0.1:{port}"
        site.until(lambda: is_answering(url), TIMEOUT_S)
        fresh = httpx.Limits(max_keepalive_connections=0)
        return site.enter_context(httpx.Client(base_url=url, timeout=TIMEOUT_S, limits=fresh))

    return start
