"""Who gets in: served by the command, and mounted in another app."""

import re
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from fastapi import FastAPI
from starlette.responses import RedirectResponse

from sqsjobs.dashboard import create_app
from sqsjobs.dashboard.app import ROUTES
from sqsjobs.errors import ConfigurationError
from tests.dashboard.app import add_failed_job
from tests.dashboard.conftest import Visitor, address_of

WRITES = [route.path for route in ROUTES if "POST" in getattr(route, "methods", ())]
PATHS = [route.path for route in ROUTES] + ["/static/style.css", "/nothing"]
SITE = "https://admin.example.com"


def mounted(authorize, hosts=SITE):
    """A client that calls the app directly, with no socket."""
    host = FastAPI()
    host.mount("/ops/jobs", create_app(authorize=authorize, hosts=hosts, queues=["default"]))
    return httpx.AsyncClient(transport=httpx.ASGITransport(host), base_url=SITE)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_listens_on_loopback_and_stops_cleanly(site, stop):
    server = site.start("dashboard", "--port", 0)
    with Visitor(address_of(site, server)) as visitor:
        assert "Queues" in visitor.see("/")
        sockets = psutil.Process(server.process.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
        server.signal(stop)
        assert server.wait(20) == 0 and len(server.output.splitlines()) == 1


def test_the_command_names_what_it_lacks(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = site.run("dashboard", "--port", taken.getsockname()[1], check=False)
    assert done.returncode == 1 and "Choose another --port" in done.stderr
    code = (
        "import sys; sys.modules['jinja2'] = None; import sqsjobs.cli as c; c.main(['dashboard'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "[dashboard] extra" in done.stderr


def test_dev_serves_it(site):
    dev = site.start("dev", "--port", 0)
    site.callback(dev.stop)  # so that it ends its own worker
    with Visitor(address_of(site, dev)) as visitor:
        site.until(lambda: " pid " in visitor.see("/workers"), 60)
        assert "Not shown" not in visitor.see("/")


def test_a_foreign_host_name_is_refused(visitor):
    for host, status in [
        ("LOCALHOST:8000", 200),
        ("[::1]:4600", 200),
        ("example.com", 400),
        ("localhost.example.com", 400),
        ("127.0.0.1:80@example.com", 400),
        ("", 400),
    ]:
        assert visitor.get("/workers", headers={"Host": host}).status_code == status, host


def test_only_its_own_pages_may_write(site, visitor):
    add_failed_job(site, "a")
    ours = str(visitor.base_url).rstrip("/")
    for path in WRITES:
        assert visitor.get(path).status_code == 405
        for headers in (
            {},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Sec-Fetch-Site": "same-site", "Origin": ours},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert visitor.post(path, headers=headers).status_code == 403, (path, headers)
    assert site.sqs.calls("ReceiveMessage") == 0
    assert "Found 1" in visitor.post("/failed/scan", headers={"Origin": ours}).text


def test_it_cannot_be_built_without_a_gate_or_for_any_host():
    with pytest.raises(TypeError, match="authorize"):
        create_app()
    with pytest.raises(ConfigurationError, match="authorize must be a function"):
        create_app(authorize=True)
    for hosts in (["*"], [], ""):
        with pytest.raises(ConfigurationError, match="whole names"):
            create_app(authorize=bool, hosts=hosts)


@pytest.mark.anyio
@pytest.mark.parametrize("verdict", [False, None, "no", 1])
async def test_only_true_lets_a_request_in(site, verdict):
    client, calls = mounted(lambda request: verdict), site.sqs.stats()["calls"]
    for path in PATHS:
        for method in ("GET", "POST"):
            reply = await client.request(method, f"/ops/jobs{path}", headers={"Origin": SITE})
            assert reply.status_code == 403, path
    assert site.sqs.stats()["calls"] == calls


@pytest.mark.anyio
async def test_mounted_it_asks_the_gate_and_stays_under_its_path(site):
    async def authorize(request):
        return request.cookies.get("user") == "admin" or RedirectResponse("/login")

    add_failed_job(site, "a")
    client = mounted(authorize)
    assert (await client.get("/ops/jobs/")).headers["location"] == "/login"
    client.cookies["user"] = "admin"
    client.follow_redirects = True
    reply = await client.post("/ops/jobs/failed/scan", headers={"Origin": SITE})
    assert reply.url.path == "/ops/jobs/failed" and "Found 1 failed job." in reply.text
    assert "default-src 'self'" in reply.headers["content-security-policy"]
    assert "Found 1" not in (await client.get("/ops/jobs/failed")).text
    for link in set(re.findall(r' (?:href|src|action)="([^"]*)"', reply.text)):
        assert link.startswith("/ops/jobs/")
        assert (await client.get(link)).status_code in (200, 405), link
