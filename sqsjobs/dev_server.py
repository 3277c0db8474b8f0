"""How a process finds the `sqsjobs dev` that is running in its project.

Each `dev` writes its folder and its URL to a file, and holds a lock on that file while it runs.
The system releases the lock when `dev` ends, however it ends, and a file without a lock counts for
nothing. The files are kept outside the project, in a directory that only this user can write to.

A process that has found a `dev` keeps it. If `dev` then stops, the process's calls fail, which is
better than having them go to real AWS from then on.
"""

import fcntl
import json
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sqsjobs.errors import ConfigurationError

# This ignores TMPDIR, which often differs between two terminals, or a terminal and an editor.
LOCK_DIRECTORY = Path(f"/tmp/sqsjobs-dev-{os.getuid()}")

# A worker tells its job processes here which `dev` it found, if any.
INHERITED_VARIABLE = "SQSJOBS_INHERITED_DEV_SERVER"


class DevServer(NamedTuple):
    """A running `sqsjobs dev`."""

    folder: str
    url: str
    variables: dict[str, str]  # The environment variables that its worker was given.
    announced: bool = False  # Whether a parent process has already said that it is in use.


_found: DevServer | None = None
_announced = False
_active_fakes = 0


@contextmanager
def published(server: DevServer) -> Iterator[None]:
    """Let other processes find this server until the block ends, or this process does.

    Raises:
        ConfigurationError: Another user could write to the directory of the locks.
    """
    LOCK_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
    if not _is_private(LOCK_DIRECTORY):
        raise ConfigurationError(
            f"{LOCK_DIRECTORY} is not a directory of yours alone. Remove it, and try again."
        )
    for other in LOCK_DIRECTORY.glob("*.lock"):
        if _read_if_locked(other) is None:
            other.unlink(missing_ok=True)

    # The file gets its final name last, so that nobody sees it unlocked or half written.
    path = LOCK_DIRECTORY / f"{time.time_ns()}-{os.getpid()}.lock"
    draft = path.with_suffix(".draft")
    with draft.open("w", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(server._asdict(), file)
        file.flush()
        draft.rename(path)
        # A fork would otherwise keep the lock alive after `dev` has died.
        os.register_at_fork(after_in_child=file.close)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def find() -> DevServer | None:
    """Return the `dev` that runs in the working directory or above it, or the one found before.

    Of several, the one in the nearest folder is chosen, and then the one that started first.
    """
    global _found
    if INHERITED_VARIABLE not in os.environ:
        _found = _nearest_running() or _found
    elif _found is None:
        fields = json.loads(os.environ[INHERITED_VARIABLE])
        _found = DevServer(**fields) if fields else None
    return _found


def pass_to_children(*, announced: bool) -> None:
    """Have this process, and all that it starts from now on, keep what `find` returns now.

    Without this, a job process that starts after `dev` has started or stopped would send its jobs
    to another place than its worker reads from.

    Args:
        announced: Whether the children should leave it to this process to say that `dev` is used.
    """
    server = find()
    fields = server._replace(announced=announced)._asdict() if server else None
    os.environ[INHERITED_VARIABLE] = json.dumps(fields)


def announce(server: DevServer) -> None:
    """Say on standard error, once, that this process uses the server."""
    global _announced
    if not _announced and not server.announced:
        _announced = True
        print(f"sqsjobs: using `sqsjobs dev` at {server.url}, not AWS.", file=sys.stderr)


@contextmanager
def ignored() -> Iterator[None]:
    """Mark a test's fake as active, so that the test goes the same way with or without `dev`."""
    global _active_fakes
    _active_fakes += 1
    try:
        yield
    finally:
        _active_fakes -= 1


def is_aws_faked() -> bool:
    """Return whether the test fake or moto's `mock_aws` is active."""
    # moto is looked up and not imported, since only tests have it installed.
    stubber = getattr(sys.modules.get("moto.core.models"), "botocore_stubber", None)
    return _active_fakes > 0 or (stubber is not None and stubber.enabled)


def _nearest_running() -> DevServer | None:
    if not _is_private(LOCK_DIRECTORY):
        return None
    candidates = []
    for path in sorted(LOCK_DIRECTORY.glob("*.lock")):
        server = _read_if_locked(path)
        if server is not None and Path.cwd().is_relative_to(server.folder):
            candidates.append(server)
    return max(candidates, key=lambda server: len(server.folder), default=None)


def _read_if_locked(path: Path) -> DevServer | None:
    with suppress(FileNotFoundError), path.open(encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return DevServer(**json.load(file))
    return None


def _is_private(directory: Path) -> bool:
    try:
        status = directory.lstat()
    except OSError:
        return False
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not others_can_write
