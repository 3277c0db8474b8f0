"""One tenant's burst, twenty quiet tenants, and endpoints that hang, refuse or are gone."""

import hmac
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support.standin import StandIn
from tests.workloads.conftest import FULL, TIMEOUT_S, open_example, ready_worker

# The burst's size and plan, what that plan allows, and the rest of the scene.
BURST, PLAN, PER_SECOND, AT_ONCE = (5000, "pro", 50, 20) if FULL else (50, "free", 10, 2)
QUIET, EACH, WORKERS = (20, 10, 4) if FULL else (5, 2, 2)
SECRET = "s3cr3t-é"


class FairStandIn(StandIn):
    module = "tests.workloads.fair_sqs"


@pytest.fixture
def sqs():
    with FairStandIn() as server:
        yield server


@pytest.fixture
def endpoints():
    """Every tenant's server. `calls` has what each was sent."""
    calls, ended = defaultdict(list), threading.Event()

    class Endpoint(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            tenant, body = self.path[1:], self.rfile.read(int(self.headers["Content-Length"]))
            signed = hmac.new(SECRET.encode(), body, "sha256").hexdigest()
            calls[tenant].append(
                SimpleNamespace(
                    at=time.time(),
                    body=body,
                    id=self.headers["Idempotency-Key"],
                    is_signed=self.headers["Signature"] == signed,
                )
            )
            if tenant == "hangs":
                ended.wait()
                return
            is_busy = tenant == "busy" and len(calls[tenant]) == 1
            self.send_response(429 if is_busy else 410 if tenant == "gone" else 204)
            self.send_header("Retry-After", "3")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", calls=calls)
        ended.set()
        server.shutdown()


def start_workers(site):
    for _, is_ready in [ready_worker(site, "--concurrency", 10) for _ in range(WORKERS)]:
        site.until(is_ready, TIMEOUT_S)


def start_functions(site):
    # One more, since a hanging call holds its whole invocation, and Lambda would add another.
    for function in [site.function() for _ in range(WORKERS + 1)]:
        function.invoke({"Records": []})
        function.keep_polling()


@pytest.mark.timeout(TIMEOUT_S * 2)
@pytest.mark.parametrize("start", [start_workers, start_functions], ids=["worker", "lambda"])
def test_a_burst_keeps_to_its_limit_and_holds_nobody_up(site, serve, endpoints, empty, start):
    open_example(site, "webhooks")
    database = empty("postgres").replace("postgresql:", "postgresql+psycopg:")
    site.set(DATABASE_URL=database, SQSJOBS_STORE=empty("redis"))
    api, calls = serve("-m", "uvicorn", "main:app", "--port"), endpoints.calls
    start(site)

    def publish(tenant, count, **subscription):
        subscription |= {"url": f"{endpoints.url}/{tenant}", "secret": SECRET}
        api.put(f"/tenants/{tenant}", json=subscription).raise_for_status()
        events = [{"number": number} for number in range(count)]
        api.post(f"/tenants/{tenant}/events", json=events).raise_for_status()
        return time.time()

    def firsts(tenant):
        return sorted({call.body: call.at for call in reversed(calls[tenant])}.values())

    publish("paused", 1, paused=True)
    publish("burst", BURST, plan=PLAN)
    publish("hangs", EACH if FULL else 1)
    quiet = {f"quiet-{n}": publish(f"quiet-{n}", EACH) for n in range(QUIET)}
    publish("busy", 1)
    publish("gone", 1)
    site.until(lambda: all(len(firsts(tenant)) == EACH for tenant in quiet), TIMEOUT_S)
    site.until(lambda: len(calls["burst"]) >= BURST and len(firsts("burst")) == BURST, TIMEOUT_S)
    site.until(lambda: len(calls["busy"]) == 2 and site.failures(), TIMEOUT_S)
    site.until(lambda: len(calls["hangs"]) > len(firsts("hangs")), TIMEOUT_S)  # timed out, retried

    burst = firsts("burst")
    busiest = max(bisect_left(burst, at + 1) - index for index, at in enumerate(burst))
    waits = sorted(at - sent for tenant, sent in quiet.items() for at in firsts(tenant))
    p95 = waits[len(waits) * 95 // 100 - 1]
    print(
        f"\n{BURST} in {burst[-1] - burst[0]:.1f}s, {busiest} in the busiest second,",
        f"{len(calls['burst']) - BURST} twice; the others waited {p95:.1f}s at p95;",
        site.sqs.stats()["counts"],
    )
    # Calls are timed as they arrive, so those that were under way may fall in the next second.
    assert busiest <= PER_SECOND + AT_ONCE

    refused, accepted = calls["busy"]
    assert refused.id == accepted.id and accepted.at - refused.at >= 3
    assert all(call.is_signed for each in calls.values() for call in each)
    assert not calls["paused"]
    [waiting] = [body for body in site.sqs.bodies() if body["group"] == "paused"]
    assert "failures" not in waiting
    [failed] = site.sqs.bodies("default-failed")
    assert (failed["group"], failed["id"]) == ("gone", calls["gone"][0].id)
    logs = "".join(log.read_text() for log in site.folder.glob("*.log"))
    assert "s3cr3t" not in f"{logs}{failed}{waiting}"
    # A busy machine slows everything alike, so a small run is measured against its own burst.
    assert p95 < (5 if FULL else max(5, burst[-1] - burst[0]))
