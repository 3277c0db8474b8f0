"""The other tests trust that a forked command behaves as it would in a new interpreter."""

import signal
import subprocess

import pytest

from tests.support import python

OBSERVE = """
import atexit, os, signal, sys, threading
print(__name__, sys.argv[1:], sys.path, os.getcwd(), os.environ["COLOUR"], input())
print(signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), file=sys.stderr)
ours = ("sqsjobs.aws_lambda", "sqsjobs.contrib", "tests", "pytest")
ours += ("django", "opentelemetry.sdk.trace", "sentry_sdk")
print([name for name in sys.modules if name.startswith(ours)])
atexit.register(print, "exit handler")
threading.Timer(0.05, print, ["last thread"]).start()
sys.exit(3)
"""


@pytest.mark.parametrize(
    "how", [["-c", OBSERVE], ["-m", "observe"], ["observe.py"]], ids=["code", "module", "script"]
)
def test_a_fork_sees_and_does_what_a_new_interpreter_does(tmp_path, monkeypatch, how):
    (tmp_path / "observe.py").write_text(OBSERVE)
    monkeypatch.setenv("COLOUR", "green")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"))
    forked = python.run(*how, "argument", input="typed\n", check=False)
    monkeypatch.setenv("TEST_FRESH_PYTHON", "1")
    fresh = python.run(*how, "argument", input="typed\n", check=False)
    assert forked.returncode == fresh.returncode == 3
    assert (forked.stdout, forked.stderr) == (fresh.stdout, fresh.stderr)


def test_a_fork_reports_an_error_a_signal_and_that_it_is_still_running():
    failed = python.run("-c", "raise KeyError('broken')", check=False)
    assert failed.returncode == 1 and "KeyError: 'broken'" in failed.stderr
    process = python.start("-c", "import time; time.sleep(60)")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.01)
    process.terminate()
    assert process.wait() == process.poll() == -signal.SIGTERM


def test_a_variable_that_python_reads_as_it_starts_is_obeyed(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert python.run("-c", "import sys; print(sys.stdout.encoding)").stdout == "ascii\n"


def test_a_sitecustomize_on_the_python_path_is_run(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert python.run("-c", "pass").stdout == "customized\n"
