"""The package as others get it: built, installed elsewhere, and read by type checkers."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.site import ROOT

APP = """
import sqsjobs
class Hello(sqsjobs.Job):
    def handle(self): print("hello from", sqsjobs.__file__)
"""

TYPED = """
from datetime import timedelta
from sqsjobs import Job, Receipt, current_job, dispatch_many, on
from sqsjobs import Jbo  # wrong
from sqsjobs.events import JobFailed

class Order(Job):
    order_id: int
    tries = 3
    backoff = (10, timedelta(minutes=1))

    async def handle(self) -> None:
        self.release(timedelta(seconds=self.attempts))

    def failed(self, error: BaseException) -> None:
        print(current_job().id.upper())

class Sloppy(Job):
    tries = "3"  # wrong
    timeout: int = 3  # wrong

@on(JobFailed)
def page(event: JobFailed) -> None:
    print(event.eror)  # wrong

async def main() -> None:
    receipt: Receipt = Order.dispatch(order_id=1)
    receipt = await Order(order_id=1).adispatch(delay=timedelta(days=3), queue="mail")
    dispatch_many([Order(order_id=1)], group=receipt.id)
    Order(order_id="1")  # wrong
    Order.dispatch(order_id="1")  # wrong
    Order.dispatch(order=1)  # wrong
    Order(order_id=1).dispatch(dealy=5)  # wrong
    Order(order_id=1).dispatch(delay="5m")  # wrong
    await Order.adispatch(order_id=None)  # wrong
    dispatch_many([Order(order_id=1)], queue=7)  # wrong
"""


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_installed_with_only_its_own_dependencies_it_runs_a_job(site, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", site.folder, ROOT)
    packages = list(site.folder.glob("*.whl"))
    if (ROOT / ".git").exists():
        packages.insert(0, f"git+file://{ROOT}")
    elsewhere = site.folder / "elsewhere"
    run(sys.executable, "-m", "venv", "--without-pip", elsewhere)
    pip = sys.executable, "-m", "pip", "--python", elsewhere / "bin/python"
    (site.folder / "hello.py").write_text(APP)
    site.set(SQSJOBS_APP="hello")
    # The second package finds its dependencies installed, which saves most of the time.
    for number, package in enumerate(packages):
        if number:
            run(*pip, "uninstall", "--yes", "sqsjobs")
        run(*pip, "install", "--no-compile", package)
        run(elsewhere / "bin/sqsjobs", "dispatch", "Hello")
        assert f"hello from {elsewhere}" in run(elsewhere / "bin/sqsjobs", "work", "--once")
    assert list(elsewhere.glob("lib/*/site-packages/sqsjobs/py.typed"))
    refusal = subprocess.run([elsewhere / "bin/sqsjobs", "dev"], capture_output=True, text=True)
    assert "[dev] extra" in refusal.stderr


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_type_checkers_catch_each_wrong_line_and_no_other(tmp_path, checker):
    (tmp_path / "typed.py").write_text(TYPED)
    flags = {"mypy": ["--strict"], "pyright": ["--outputjson", "--pythonpath", sys.executable]}
    command = [sys.executable, "-m", checker, *flags[checker], "typed.py"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    if checker == "mypy":
        found = set(map(int, re.findall(r"^typed.py:(\d+): error", said, re.MULTILINE)))
    else:
        found = {
            each["range"]["start"]["line"] + 1 for each in json.loads(said)["generalDiagnostics"]
        }
    assert found == {n for n, line in enumerate(TYPED.split("\n"), 1) if "# wrong" in line}, said
