"""The jobs that tests run in real workers. Each follows a script and writes to the ledger."""

import asyncio
import contextvars
import ctypes
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from sqsjobs import Job, JobTimeout, clock, current_job, on
from sqsjobs.events import ProcessStarted, ProcessStopping
from tests.support.ledger import note, read

leftover = contextvars.ContextVar("leftover", default=None)
hoard = []


def _shared_clock():
    with suppress(FileNotFoundError):
        clock.offset = float(Path(os.environ["TEST_FOLDER"], "clock").read_text())
    return time.time() + clock.offset


if "pytest" not in sys.modules:
    clock.now = _shared_clock
    on(ProcessStarted)(lambda event: note("process started"))
    on(ProcessStopping)(lambda event: note("process stopping"))


def is_open(gate):
    return Path(os.environ["TEST_FOLDER"], gate).exists()


class Scripted(Job):
    """Its first run does `runs[0]`, its second `runs[1]`, and so on; the last one repeats."""

    key: str = "job"
    runs: tuple[str, ...] = ("ok",)
    padding: str = ""

    def begin(self):
        earlier = len(read("start", self.key)) if len(self.runs) > 1 else 0
        job = current_job()
        facts = {"attempts": self.attempts, "id": job.id, "queue": job.queue, "group": job.group}
        note("start", self.key, **facts, size=len(self.padding), leftover=leftover.get())
        leftover.set(self.key)
        return self.runs[min(earlier, len(self.runs) - 1)].split(";")

    def handle(self):
        try:
            for step in self.begin():
                self.do(*step.split())
        except JobTimeout:
            note("cleanup", self.key)
            raise
        note("done", self.key)

    def failed(self, error):
        note("failed", self.key, error=type(error).__name__, attempts=self.attempts)

    def do(self, action, argument="0"):
        match action:
            case "raise":
                raise ValueError("it broke")
            case "release":
                self.release(float(argument))
            case "retry":
                self.retry(float(argument), "asked")
            case "fail":
                self.fail("gave up")
            case "delete":
                self.delete()
            case "sleep":
                time.sleep(float(argument))
            case "gate":
                while not is_open(argument):
                    time.sleep(0.02)
            case "read":
                ours, _theirs = socket.socketpair()
                ours.recv(1)
            case "block":  # in C, deaf to signals
                self.block(ctypes.CDLL(None))
            case "freeze":  # the same, holding the GIL
                self.block(ctypes.PyDLL(None))
            case "spawn":
                child = subprocess.Popen(["sleep", "300"], start_new_session=argument == "detached")
                note("child", self.key, child=child.pid)
            case "crash":
                ctypes.string_at(0)
            case "exit":
                os._exit(3)
            case "hoard":
                hoard.append(b"x" * int(argument) * 2**20)
            case "save":
                current_job().save(argument)
            case "recall":
                note("checkpoint", self.key, value=current_job().checkpoint)
            case "yield":
                while not current_job().stopping:
                    time.sleep(0.02)
                self.release()
            case _:
                assert action == "ok"

    def block(self, libc):
        mutex = ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)


class Thrice(Scripted):
    tries = 3
    backoff = (1, 2)


class Eager(Scripted):
    tries = 3
    backoff = 0


class Hasty(Scripted):
    timeout = 1


class HastyTwice(Hasty):
    tries = 2
    backoff = 0


class Secret(Scripted):
    encrypted = True


class Async(Scripted):
    async def handle(self):
        try:
            for step in self.begin():
                match step.split():
                    case ["await", seconds]:
                        await asyncio.sleep(float(seconds))
                    case ["thread", *rest]:
                        await asyncio.to_thread(self.do, *rest)
                    case words:
                        self.do(*words)
        except asyncio.CancelledError:
            note("cleanup", self.key)
            raise
        note("done", self.key, loop=id(asyncio.get_running_loop()))

    async def failed(self, error):
        super().failed(error)


class AsyncHasty(Async):
    timeout = 1


class BadMourner(Hasty):
    mourning: str

    def failed(self, error):
        super().failed(error)
        self.do(self.mourning)
