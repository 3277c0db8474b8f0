"""The Lambda package: built by the documented command, and run with nothing else installed."""

import platform
import subprocess
import sys
import zipfile

import pytest

from tests.infra.templates import INFRA, run
from tests.support.site import ROOT

PACKAGE = sys.executable, INFRA / "package.py"
ARCH = {"x86_64": "x86_64", "aarch64": "arm64"}.get(platform.machine())


@pytest.mark.skipif(sys.platform != "linux" or not ARCH, reason="the package is for Lambda's Linux")
def test_the_package_runs_jobs_under_lambdas_own_runtime_client(site, monkeypatch):
    (helpers := site.folder / "helpers").mkdir()
    (helpers / "__init__.py").write_text("import six")
    (helpers / ".env").write_text("PASSWORD=hunter2")
    (site.folder / "requirements.txt").write_text("six\n")
    code = ROOT / "examples/demo/shop.py", "helpers"
    run(*PACKAGE, *code, "-r", "requirements.txt", "--arch", ARCH, "-o", "lambda.zip")
    with zipfile.ZipFile("lambda.zip") as package:
        assert "helpers/.env" not in package.namelist()
        package.extractall(task := site.folder / "task")

    python = site.folder / "runtime/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", site.folder / "runtime")
    run(sys.executable, "-m", "pip", "--python", python, "install", "awslambdaric")
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(task)
    site.set(SQSJOBS_APP="shop,helpers")
    compiled = set(task.rglob("*.pyc"))
    function = site.function(python=[python, "-u"])

    site.sqs.send({"job": "shop.ProcessOrder", "data": {"order_id": 42}})
    site.sqs.send({"job": "shop.SendReminder", "data": {"email": "a@example.com"}})
    site.sqs.send({"job": "shop.ChargeCard", "data": {"order_id": 42}})
    site.until(lambda: function.poll() and not site.sqs.size(), 60)
    assert all(reply == {"batchItemFailures": []} for reply in function.replies)
    assert function.invoke({"sqsjobs": "tick", "queues": ["default"]}) == {}
    for said in ("Order 42 is on its way.", "Reminded a@example.com.", "Order 42 is paid for."):
        assert function.log.read_text().count(said) == 1
    assert set(task.rglob("*.pyc")) == compiled  # on Lambda it could have written none


@pytest.mark.parametrize(
    ("code", "said"), [("nothing.py", "there is no file"), (".", "is no package")]
)
def test_what_cannot_be_imported_is_refused(code, said):
    done = subprocess.run([*PACKAGE, code, "-o", "lambda.zip"], capture_output=True, text=True)
    assert done.returncode == 2 and said in done.stderr
