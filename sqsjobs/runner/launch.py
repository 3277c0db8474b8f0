"""The operating system's side of a job process: starting it, talking to it and killing it."""

import json
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

from sqsjobs.runner import frames

# The import path is an argument and not PYTHONPATH, which jobs would pass on to their subprocesses.
# Collecting garbage during our own imports would find none, and only slow the start.
_BOOTSTRAP = """\
import gc, json, sys
gc.disable()
sys.path[:] = json.loads(sys.argv.pop())
from sqsjobs.runner.child import main
gc.freeze()
gc.enable()
main()
"""


class ChildProcess:
    """A child that leads a process group of its own. No method blocks for long.

    Besides the socket for frames, the child inherits the reading end of a pipe, the lifeline. When
    this process dies its end closes, and the kernel then kills the child's group.
    """

    def __init__(self, start: Callable[[Self, socket.socket, int], int]) -> None:
        self.socket, childs_socket = socket.socketpair()
        childs_lifeline, self._lifeline = os.pipe()
        self.launched_at = time.monotonic()
        self.has_hung_up = False
        self._exit_code: int | None = None
        self._on_exit: Callable[[], object] = lambda: None
        self._reader = frames.FrameReader(self.socket)
        self._unpacked_frames: list[frames.ToChild] = []
        self._unsent_bytes = bytearray()
        self.pid = start(self, childs_socket, childs_lifeline)
        childs_socket.close()
        os.close(childs_lifeline)
        self.socket.setblocking(False)

    @classmethod
    def spawn(
        cls, load_app: frames.LoadApp, environment: Mapping[str, str], path: Sequence[str]
    ) -> Self:
        """Start a new interpreter. It imports the app itself, so it shares no socket."""
        import subprocess  # A Lambda cold start forks, and need not pay for this import.

        def start(child: Self, childs_socket: socket.socket, lifeline: int) -> int:
            descriptors = (childs_socket.fileno(), lifeline)
            arguments = [*map(str, descriptors), json.dumps(list(map(str, path)))]
            popen = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
                env=environment,
            )
            child._on_exit = popen.poll  # Popen warns unless it has learnt of the exit too.
            return popen.pid

        child = cls(start)
        child.send(load_app)
        child.flush()
        return child

    @classmethod
    def fork(cls, serve: Callable[[socket.socket, int], None]) -> Self:
        """Fork this process, and call `serve` in the fork. It has the app, and its open sockets."""

        def start(child: Self, childs_socket: socket.socket, lifeline: int) -> int:
            sys.stdout.flush()
            sys.stderr.flush()
            pid = os.fork()
            if pid:
                return pid
            try:
                os.setsid()
                child.socket.close()
                os.close(child._lifeline)
                serve(childs_socket, lifeline)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

        return cls(start)

    def send(self, frame: frames.ToChild) -> None:
        """Queue a frame for the next `flush`."""
        self._unpacked_frames.append(frame)

    def flush(self) -> bool:
        """Send as much as the socket takes. Return False if some is left."""
        if self._unpacked_frames:
            self._unsent_bytes += frames.pack(self._unpacked_frames)
            self._unpacked_frames.clear()
        try:
            while self._unsent_bytes:
                del self._unsent_bytes[: self.socket.send(self._unsent_bytes)]
        except BlockingIOError:
            return False
        except OSError:  # The child is gone, which `read` reports.
            self._unsent_bytes.clear()
        return True

    def read(self) -> list[frames.ToParent] | None:
        """Return the frames that have arrived whole, or None if there was nothing to read."""
        try:
            return self._reader.read()
        except BlockingIOError:
            return None
        except EOFError:
            self.has_hung_up = True
            return None

    def has_exited(self) -> bool:
        """Whether the process has ended."""
        return self._wait(os.WNOHANG)

    def kill(self) -> str:
        """Kill the process and all that it started. Return how it ended, as words for a log."""
        if not self.has_exited():
            kill_descendants(self.pid)
            os.kill(self.pid, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._wait(0)
        os.close(self._lifeline)
        code = self._exit_code or 0
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), perhaps for using too much memory"
        return f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"

    def _wait(self, flags: int) -> bool:
        if self._exit_code is None:
            pid, status = os.waitpid(self.pid, flags)
            if pid:
                self._exit_code = os.waitstatus_to_exitcode(status)
                self._on_exit()
        return self._exit_code is not None


def kill_descendants(pid: int) -> None:
    """Kill every process below this one, including those that have left its process group."""
    import psutil  # This is slow to import, and is needed only when something has gone wrong.

    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
