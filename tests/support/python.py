"""Start Python processes cheaply, as forks of a server that has imported the slow libraries.

Each is a real process with its own pid, environment, folder, streams, signals and exit code, and
it imports the app for itself. The processes that it starts in turn are new interpreters as always,
except for a worker's first job processes (see `forked_job_processes.py`).

A fork differs from a new interpreter in that sqsjobs, boto3, pydantic and the other libraries of
`fork_server.py` are already imported, and that all forks share one hash seed. A test about imports
or start-up should use `subprocess`, or `site.set(TEST_FRESH_PYTHON=1)`. Export that variable to
run all the tests without the fork server.
"""

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.loopback import LOOPBACK_ONLY

ROOT = Path(__file__).parents[2]

# Python and its libraries read these variables only as they start, so a fork would ignore them.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "SSL_", "AIOHTTP_", "PYDANTIC_")
_FIRST_ENVIRONMENT = dict(os.environ)


def start(*arguments, stdin=None, stdout=None, stderr=None, env=None, cwd=None, bare=False):
    """Start `python` with these arguments.

    Args:
        arguments: `"-m", module`, `"-c", code` or a script, and then its own arguments.
        stdin: An open file. By default the process reads nothing.
        stdout: An open file. By default it is this process's own, and likewise `stderr`.
        env: The whole environment. By default it is this process's own, and likewise `cwd`.
        bare: Whether it needs only the standard library. Such a fork is cheaper.

    Returns:
        A `ForkedProcess`, or a `subprocess.Popen` if only a new interpreter would obey `env`.
    """
    arguments = [str(argument) for argument in arguments]
    environment = dict(os.environ if env is None else env)
    folder = os.path.abspath(cwd or os.getcwd())
    with open(os.devnull) as nothing:
        stdin = stdin or nothing
        if _needs_new_interpreter(environment):
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            command = [sys.executable, *arguments]
            return subprocess.Popen(command, env=environment, cwd=folder, **streams)
        descriptors = [
            stdin.fileno(),
            stdout.fileno() if stdout else 1,
            stderr.fileno() if stderr else 2,
        ]
        return ForkedProcess(arguments, environment, folder, descriptors, bare)


def run(*arguments, check=True, input="", timeout=120):
    """Run `python` with these arguments to its end.

    Returns:
        A `subprocess.CompletedProcess`, with the output as text.

    Raises:
        AssertionError: `check` is true and the exit code is not 0.
        subprocess.TimeoutExpired: It took longer than `timeout` seconds, and has been killed.
    """
    with ExitStack() as stack:
        stdin, stdout, stderr = (
            stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)
        )
        stdin.write(input)
        stdin.seek(0)
        process = start(*arguments, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        done = subprocess.CompletedProcess(process.args, code, stdout.read(), stderr.read())
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class ForkedProcess:
    """A process that the fork server started. Its methods behave as `subprocess.Popen`'s do."""

    def __init__(self, arguments, environment, folder, streams, bare):
        self.args = [sys.executable, *arguments]
        self.returncode = None
        channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(bare), [b"."], [theirs.fileno(), *streams])
        with channel:
            request = {"arguments": arguments, "environment": environment, "folder": folder}
            channel.sendall(json.dumps(request).encode() + b"\n")
            # Without a buffer, reading the pid cannot also take the exit code, unseen by `poll`.
            self._answers = channel.makefile("rb", buffering=0)
        self.pid = int(self._answers.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            readable = select.poll()
            readable.register(self._answers, select.POLLIN)
            if not readable.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._answers:
                self.returncode = int(self._answers.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _needs_new_interpreter(environment):
    if environment.get("TEST_FRESH_PYTHON"):
        return True
    # Only a new interpreter runs `sitecustomize`, which a test may rely on as a guard.
    for entry in environment.get("PYTHONPATH", "").split(os.pathsep):
        if entry and Path(entry, "sitecustomize.py").exists():
            return True
    return _start_variables(environment) != _start_variables(_FIRST_ENVIRONMENT)


def _start_variables(environment):
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_READ_AT_START) and name != "PYTHONPATH"
    }


@functools.cache
def _server(bare):
    """Start the fork server, and return the socket to it. It ends when that socket closes."""
    # The server makes boto3 clients, so it must see none of the developer's AWS settings.
    environment = {
        name: value
        for name, value in _FIRST_ENVIRONMENT.items()
        if not name.startswith("AWS_") and name != "PYTHONPATH"
    }
    ours, theirs = socket.socketpair()
    kind = "bare" if bare else "with-libraries"
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(theirs.fileno()), kind],
            cwd=ROOT,
            env=environment | LOOPBACK_ONLY,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    # Closing is not enough while a fork of this process still holds a copy of the socket.
    atexit.register(ours.shutdown, socket.SHUT_RDWR)
    return ours
