"""The jobs that tests run in real workers. Each follows a script and writes to the ledger."""

import asyncio
import builtins
import contextvars
import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pydantic import field_validator

from sqsjobs import Job, JobTimeout, current_job, on
from sqsjobs._util import clock
from sqsjobs.events import JobDone, ProcessStarted, ProcessStopping
from sqsjobs.middleware import RateLimited
from tests.support.ledger import note, read

leftover = contextvars.ContextVar("leftover", default=None)
afterwards = contextvars.ContextVar("afterwards", default=None)
hoard = []


def _shared_clock():
    with suppress(FileNotFoundError):
        clock.offset = float(Path(os.environ["TEST_FOLDER"], "clock").read_text())
    return time.time() + clock.offset


if "pytest" not in sys.modules:
    clock.now = _shared_clock
    on(ProcessStarted)(lambda event: note("process started"))
    on(ProcessStopping)(lambda event: note("process stopping"))


class Empty(Exception):
    """Falsy, as is an error that is also a collection and holds nothing."""

    def __len__(self):
        return 0


class Proxy(Exception):
    """Looks its attributes up in a reply, and lets the KeyError out."""

    def __getattr__(self, name):
        return {}[name]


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
            case "throw":
                raise (globals() | vars(builtins))[argument]("it broke")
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
            case "hog":  # The same, for only this many seconds.
                ctypes.PyDLL(None).sleep(int(argument))
            case "environment":
                note("environment", self.key, value=os.environ.get(argument))
            case "spawn":
                child = subprocess.Popen(["sleep", "300"], start_new_session=argument == "detached")
                note("child", self.key, child=child.pid)
            case "crash":
                ctypes.string_at(0)
            case "exit":
                os._exit(3)
            case "fork":  # the child leaves by raising, as from a script
                if not (child := os.fork()):
                    sys.exit(int(argument))
                note("forked", self.key, code=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            case "nest":
                Scripted(key="inner", runs=[f"gate {argument}"]).dispatch_sync()
            case "linger":  # a thread that saves once the job is over
                threading.Thread(target=self.save_late, args=(current_job(), argument)).start()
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

    def save_late(self, job, gate):
        self.do("gate", gate)
        job.save("late")
        note("saved", self.key)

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
                    case ["pool", *rest]:
                        loop = asyncio.get_running_loop()
                        await loop.run_in_executor(ThreadPoolExecutor(), self.do, *rest)
                    case ["subtask", seconds]:
                        await asyncio.wait([asyncio.create_task(asyncio.sleep(float(seconds)))])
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


class WithFailedHook(Scripted):
    """Its `failed()` follows a script too."""

    in_failed: str

    def failed(self, error):
        super().failed(error)
        self.do(*self.in_failed.split())
        note("failed() ended", self.key)


class WithoutFailedHook(Job):
    def handle(self):
        note("start", "job")
        raise ValueError("it broke")


class HastyWithFailedHook(WithFailedHook):
    timeout = 1


class Unique(Scripted):
    unique_for = 600


class Limited(Hasty):
    def middleware(self):
        return [RateLimited("tests", limit=10_000)]


class TooLargeToDecode(Scripted):
    """Building it in a job process kills that process, as running out of memory would."""

    @field_validator("key")
    @classmethod
    def die(cls, key):
        if "pytest" not in sys.modules:
            os.kill(os.getpid(), signal.SIGKILL)
        return key


class Followed(Hasty):
    """A listener does this once the job is done."""

    then: str

    def handle(self):
        super().handle()
        afterwards.set(self)


def _follow(event):
    if job := afterwards.get():
        job.do(*job.then.split())


if "pytest" not in sys.modules:
    on(JobDone)(_follow)
