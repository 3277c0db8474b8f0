"""Starting a runner's process, and ending it along with everything that it started."""

import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any


class Process:
    """A child that leads a process group of its own."""

    def __init__(self, setup: dict[str, Any] | None) -> None:
        """With `setup`, a new interpreter that imports the app itself, and so shares no socket
        with its siblings. Without, a fork of this one, which is ready at once."""
        self.socket, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._status: int | None = None
        self._popen = None
        if setup is None:
            self.pid = self._fork(theirs, lifeline)
        else:
            import subprocess  # a Lambda cold start does without

            descriptors = theirs.fileno(), lifeline
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "sqsjobs.runner.child", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
            self.pid = self._popen.pid
        theirs.close()
        os.close(lifeline)
        self.socket.setblocking(False)

    def has_exited(self) -> bool:
        return self._wait(os.WNOHANG)

    def kill(self) -> str:
        """Kill its whole tree, and say how the process itself ended."""
        if not self.has_exited():
            kill_descendants(self.pid)
            os.kill(self.pid, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._wait(0)
        os.close(self._lifeline)
        code = self._status or 0
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), perhaps for using too much memory"
        return f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"

    def _wait(self, flags: int) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self.pid, flags)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
            if self._popen:
                self._popen.returncode = self._status
        return self._status is not None

    def _fork(self, theirs: socket.socket, lifeline: int) -> int:
        from sqsjobs.runner.child import serve

        sys.stdout.flush()
        sys.stderr.flush()
        if pid := os.fork():
            return pid
        try:
            os.setsid()
            self.socket.close()
            os.close(self._lifeline)
            serve(theirs, lifeline)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def kill_descendants(pid: int) -> None:
    """Also those that left the process group."""
    import psutil

    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
