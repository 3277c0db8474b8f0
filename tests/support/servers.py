"""Real PostgreSQL and Redis servers, each on a loopback port with a folder of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

from tests.support.site import free_port
from tests.support.standin import until

_PROGRAMS = {"postgres": "initdb", "redis": "redis-server"}


def missing(server):
    """Why `postgres` or `redis` cannot be started here, or None if it can."""
    return None if _find(server) else f"{server} is not installed (see .ci/setup-servers.sh)"


@contextmanager
def postgres(durable=False):
    """Yields its URL. Only a `durable` one waits for the disk at each commit."""
    programs, port = Path(_find("postgres")).resolve().parent, free_port()
    # PostgreSQL refuses to run as root.
    user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        create = [programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        create += ["--no-sync", "--no-locale"]
        subprocess.run(create, cwd=folder, check=True, stdout=subprocess.DEVNULL, **user)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        command = [programs / "postgres", "-D", "data", "-k", "", *address, *["-F"] * (not durable)]

        def is_ready():
            return subprocess.call([programs / "pg_isready", "-q", *address]) == 0

        with _serving(command, folder, is_ready, signal.SIGQUIT, **user):
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"


@contextmanager
def redis(durable=False):
    """Yields its URL. Only a `durable` one waits for the disk at each write."""
    port = free_port()
    command = [_find("redis"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    command += ["--appendonly", "yes", "--appendfsync", "always"] * durable

    def is_ready():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder, _serving(command, folder, is_ready):
        yield f"redis://127.0.0.1:{port}/0"


def _find(server):
    debian = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)
    return shutil.which(_PROGRAMS[server], path=os.pathsep.join([os.environ["PATH"], *debian]))


@contextmanager
def _serving(command, folder, is_ready, stop=signal.SIGKILL, **user):
    log = Path(folder, "log")
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **user) as server,
    ):
        try:
            until(is_ready, 60, log.read_text)
            yield
        finally:
            server.send_signal(stop)
