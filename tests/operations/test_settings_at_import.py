"""Every process of an app has the same settings, whenever its import sets them."""

import importlib
import json
import subprocess
import sys

import pytest

from sqsjobs import configure, settings, stores
from sqsjobs.core.definition import discovery

LATE_SETTINGS = """
from dotenv import load_dotenv
import sqsjobs
from sqsjobs import Job, settings
sqsjobs.configure(queue="orders")
settings.current()
load_dotenv("app.env")
class Report(Job):
    def handle(self): print("ran with", settings.current().prefix, settings.current().queue)
"""

OWN_CONNECTION = """
from sqsjobs import Job
class Part(Job):
    connection = "sqlite:///side.db"
    def handle(self): pass
class Finished(Job):
    def handle(self): pass
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(name, code):
        (tmp_path / f"{name}.py").write_text(code)
        importlib.invalidate_caches()
        names.append(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_the_producer_commands_worker_and_lambda_agree(site):
    (site.folder / "shop.py").write_text(LATE_SETTINGS)
    (site.folder / "app.env").write_text("SQSJOBS_PREFIX=shop-")
    site.set(SQSJOBS_APP="shop")
    site.run("provision")
    run_python("import shop; shop.Report().dispatch(); shop.Report().dispatch()")
    assert site.sqs.size("shop-orders") == 2

    assert "ran with shop- orders" in site.run("work", "--once").stdout
    function = site.function()
    function.poll("shop-orders")
    assert "ran with shop- orders" in function.log.read_text()


def test_a_worker_on_a_url_finishes_the_producers_batch(site):
    (site.folder / "side.py").write_text(OWN_CONNECTION)
    site.set(SQSJOBS_APP="side", SQSJOBS_CONNECTION="sqlite:///main.db", SQSJOBS_STORE="")
    site.run("provision")
    run_python(
        "import side, sqsjobs; sqsjobs.batch([side.Part()], then=side.Finished()).dispatch()"
    )
    site.run("work", "sqlite:///side.db", "--stop-when-empty", "--processes", 1)
    [status] = site.json("status")
    assert status["waiting"] == 1  # The callback is on the default connection.


@pytest.mark.parametrize("before", ["", "settings.current()", "settings.configure()"])
def test_a_plain_import_may_change_a_variable_at_any_point(write_module, monkeypatch, before):
    monkeypatch.setenv("SQSJOBS_PREFIX", "old-")
    code = (
        f"import os\nfrom sqsjobs import settings\n{before}\nos.environ['SQSJOBS_PREFIX'] = 'new-'"
    )
    write_module("late", code)
    assert settings.current().prefix == "old-"
    importlib.import_module("late")
    assert settings.current().prefix == "new-"


def test_modules_that_the_app_adds_to_itself_are_loaded(write_module):
    write_module("first", "import sqsjobs; sqsjobs.configure(app='first,second')")
    write_module("second", "")
    configure(app="first")
    discovery.load_app()
    assert "second" in sys.modules


def test_the_command_line_outranks_configure_and_is_kept_apart():
    given = {"app": "jobs", "connection": "sqlite:///side.db"}
    settings.set_command_line(json.loads(json.dumps(given)))
    configure(app="other", connection="sqs", prefix="shop-")
    assert settings.current()[:2] == (("jobs",), "sqlite:///side.db")
    assert settings.command_line() == given
    assert settings.configured()["connection"] == "sqs"
    assert stores.location() == "shop-sqsjobs"
    configure(connection="sync")
    assert stores.location() == "sqlite:///side.db"
