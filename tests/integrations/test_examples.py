"""The example apps, served and worked as their READMEs say."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.support.site import ROOT, free_port


@pytest.fixture
def serve(site):
    """Starts a Python process in the example's folder. It is stopped with the test."""

    def start(*arguments):
        with (site.folder / f"{arguments[1]}.log").open("ab") as log:
            process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        site.callback(process.wait)
        site.callback(process.kill)
        return process

    return start


def open_example(site, name):
    shutil.copytree(ROOT / "examples" / name, site.folder, dirs_exist_ok=True)
    port = str(free_port())
    return port, site.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30))


def is_up(client):
    with suppress(httpx.ConnectError):
        return client.get("/").status_code


def manage(*arguments):
    done = subprocess.run([sys.executable, "manage.py", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_django_app(site, serve):
    port, client = open_example(site, "django_app")
    site.set(SQSJOBS_APP="")
    manage("migrate")
    assert "No changes" in manage("makemigrations", "--check")
    assert "Ran 1 test" in manage("test", "shop")
    assert "shop-default" in manage("sqsjobs", "provision", "--settings", "settings")
    serve("manage.py", "runserver", "--noreload", port)
    worker = serve("manage.py", "sqsjobs", "work", "--processes", "1", "--reload")
    site.callback(worker.wait, 60)
    site.callback(worker.terminate)  # a kill would orphan the worker that it started
    site.until(lambda: is_up(client))
    assert client.post("/orders", data={"email": "ada@example.com"}).json()["order"] == 1
    site.until(lambda: client.get("/orders/1").json()["receipt_sent"], 60)
    assert [each["job"] for each in json.loads(manage("sqsjobs", "jobs", "--json"))] == [
        "shop.jobs.SendReceipt"
    ]
    worker.terminate()
    assert worker.wait(60) == 0


def test_the_fastapi_app(site, serve):
    port, client = open_example(site, "fastapi_app")
    site.set(SQSJOBS_APP="jobs", SUBSCRIBER=client.base_url.join("/subscriber"))
    serve("-m", "uvicorn", "main:app", "--port", port, "--timeout-keep-alive", "60")
    site.until(lambda: is_up(client))
    ids = [client.post("/events", json={"text": "hello"}).json()["event"] for _ in range(5)]
    assert "Traceback" not in site.run("work", "--stop-when-empty", "--processes", 1).stdout
    assert all(client.get(f"/events/{id}").json()["delivered"] for id in ids)
    log = (site.folder / "uvicorn.log").read_text().splitlines()
    callers = [line.split()[1] for line in log if "POST /subscriber" in line]
    assert len(callers) == 5 and len(set(callers)) == 1  # all over one pooled connection
