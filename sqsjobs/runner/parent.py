"""The parent's handle on a runner: it keeps each job's time, and finds whom to blame for a death.

It never blocks. Its owner calls `read` and `flush` when the socket is ready, and `tick` often.
"""

import time
from math import inf
from typing import Any

from sqsjobs._util import durations
from sqsjobs._util.logs import log
from sqsjobs.core.execute.process import TROUBLE_PAUSE
from sqsjobs.core.execute.settle import DELETE, Disposition
from sqsjobs.runner.channel import Frame, Reader, pack
from sqsjobs.runner.launch import Process
from sqsjobs.runner.task import Owner, Report, Stage, Stop, Task, Verdict

CLEANUP = 1.5  # seconds between raising an error inside a job and killing it
LONGEST_SETTLING = 300
LONGEST_EXIT = 5
MAX_MISHAPS = 3


class Runner:
    def __init__(
        self,
        owner: Owner,
        *,
        setup: dict[str, Any] | None,
        grace: float,
        patience: float,
        max_memory: int = 0,
    ) -> None:
        self.owner, self.grace = owner, grace
        self.process = Process(setup)
        self.tasks: dict[int, Task] = {}
        self.ready = False
        self.closed = False  # it takes no more work
        self.dead = False
        self.flushing = False  # it is sending its telemetry
        self.finished_at = -inf
        self._reader, self._now = Reader(self.process.socket), time.monotonic()
        self._outbox: list[Frame] = [("setup", setup, patience, max_memory)]
        self._unsent = bytearray()
        self._wary_of: list[Task] = []
        self.hung_up = self._doomed = False
        self._stop_all_at = self._exit_by = inf

    @property
    def accepting(self) -> bool:
        """Not while it is given over to one job, or may be about to be killed."""
        if self._wary_of:
            self._wary_of = [task for task in self._wary_of if task.ticket in self.tasks]
        return self.ready and not (self.closed or self.hung_up or self._wary_of)

    def give(self, task: Task, threads: int, start_by: float | None = None) -> None:
        """Run it on the main thread, or else in a pool of so many threads."""
        self.tasks[task.ticket] = task
        if task.alone and not task.verdict:
            self._wary_of.append(task)
        past = None
        if task.verdict or task.checkpoint:
            past = task.checkpoint, task.verdict and tuple(task.verdict)
        self._outbox.append(("run", threads, task.ticket, tuple(task.message), start_by, past))

    def tell(self, *frame: Any) -> None:
        self._outbox.append(frame)

    def stop(self, task: Task, timeout: str | None = None, cleanup: float = CLEANUP) -> None:
        """Raise an error inside the job, and kill the process unless that was all it took."""
        if not task.stop:
            task.stop = Stop(timeout, time.monotonic() + cleanup)
            self._wary_of.append(task)
            self.tell("recall")
            self.tell("interrupt", task.ticket, timeout)

    def close(self, within: float = inf) -> None:
        """Take no more work, stop what still runs after so many seconds, and exit."""
        if not self.closed:
            self.closed = True
            self.tell("recall")
        self._stop_all_at = min(self._stop_all_at, time.monotonic() + within)

    def flush(self) -> bool:
        """Send what the socket will take. False if some is left."""
        if self._outbox:
            self._unsent += pack(self._outbox)
            self._outbox.clear()
        try:
            while self._unsent:
                del self._unsent[: self.process.socket.send(self._unsent)]
        except BlockingIOError:
            return False
        except OSError:
            self._unsent.clear()
        return True

    def read(self) -> bool:
        """Act on what the child has said. False if there was nothing."""
        try:
            frames = self._reader.read()
        except BlockingIOError:
            return False
        except EOFError:
            self.hung_up = True
            return False
        self._now = time.monotonic()
        for frame in frames:
            _HANDLERS[frame[0]](self, *frame[1:])
        return True

    def tick(self) -> None:
        while self.read():  # so that no job is judged on old news
            pass
        # A process that the job forked may hold the socket open after the runner's death.
        if self.hung_up or self.process.has_exited():
            return self._bury(crashed=True)
        now = time.monotonic()
        for task in self.tasks.values():
            if now >= self._stop_all_at:
                self.stop(task)
            elif now >= task.deadline:
                limit = durations.show(task.deadline - task.began)
                self.stop(task, f"It ran past its timeout of {limit}.")
        overdue = [
            task.stop for task in self.tasks.values() if task.stop and task.stop.kill_at <= now
        ]
        if overdue:
            self._doomed = True
            # Neighbours get their grace, unless the process is frozen or a job has to end now.
            patient = all(stop.heard and stop.timeout for stop in overdue)
            self.close(self.grace if patient else 0)
        if (self._doomed and len(overdue) == len(self.tasks)) or now >= self._exit_by:
            self._bury(crashed=False)
        elif self.closed and not self.tasks and self._exit_by == inf:
            self._exit_by = now + LONGEST_EXIT * self.ready
            self.tell("exit")

    def kill(self) -> None:
        self._bury(crashed=False)

    def _bury(self, crashed: bool) -> None:
        ending = self.process.kill()
        while self.read():
            pass
        self.dead = self.closed = True
        tasks, self.tasks = list(self.tasks.values()), {}
        suspects = [task for task in tasks if task.stage in ("running", "mourning")]
        if crashed and self._exit_by == inf:
            log.warning("A process running %d job(s) %s.", len(suspects), ending)
        for task in tasks:
            if task.stage == "mourning":
                log.error("failed() did not finish for message %s.", task.message.id)
                self.owner.finished(task, DELETE, time.monotonic() - task.began, None)
                continue
            if task.stage == "running":
                _judge(task, len(suspects) == 1, ending if crashed else None)
            elif task.stage == "settling" or not suspects:
                task.mishaps += 1
            if task.mishaps < MAX_MISHAPS:
                self._hand_over(task)
            else:  # left to the queue's redrive policy
                trouble = Disposition(TROUBLE_PAUSE, "Its process keeps dying.")
                self.owner.finished(task, trouble, 0, None)

    def _hand_over(self, task: Task) -> None:
        task.stage, task.deadline, task.stop = "waiting", inf, None
        self.owner.returned(task)

    def _enter(self, ticket: int, stage: Stage, limit: float) -> None:
        task = self.tasks[ticket]
        task.stage, task.began, task.deadline = stage, self._now, self._now + limit
        if task.stop and task.stop.timeout:  # it ended by itself, or let itself be cancelled
            task.stop = None

    def _on_ready(self) -> None:
        self.ready = True

    def _on_flushed(self) -> None:
        self.flushing = False

    def _on_running(self, ticket: int, timeout: float) -> None:
        self._enter(ticket, "running", timeout)

    def _on_ran(self, ticket: int) -> None:
        if (task := self.tasks.get(ticket)) and task.stage == "running":
            self._enter(ticket, "settling", LONGEST_SETTLING)

    def _on_mourning(self, ticket: int, timeout: float) -> None:
        self._enter(ticket, "mourning", timeout)

    def _on_saved(self, ticket: int, checkpoint: tuple[float, Any]) -> None:
        if task := self.tasks.get(ticket):  # else it is from a thread that outlived its job
            task.checkpoint = checkpoint

    def _on_heard(self, ticket: int) -> None:
        if (task := self.tasks.get(ticket)) and task.stop:
            task.stop.heard = True

    def _on_stopped(self, ticket: int, where: str) -> None:
        task = self.tasks[ticket]
        stop = task.stop = task.stop or Stop(None, 0)
        stop.heard, stop.where, stop.kill_at = True, where, 0

    def _on_bloated(self) -> None:
        log.info("Replacing a process that has outgrown --max-memory.")
        self.close()

    def _on_returned(self, ticket: int) -> None:
        self._hand_over(self.tasks.pop(ticket))

    def _on_finished(
        self, ticket: int, hide_for: int | None, trouble: str, seconds: float, report: Frame | None
    ) -> None:
        self.finished_at = self._now
        disposition = DELETE if hide_for is None else Disposition(hide_for, trouble)
        told = Report(*report) if report else None
        self.owner.finished(self.tasks.pop(ticket), disposition, seconds, told)


_HANDLERS = {name[4:]: method for name, method in vars(Runner).items() if name.startswith("_on_")}


def _judge(task: Task, sole: bool, crash: str | None) -> None:
    """Charge a job that was running when its process ended only if it is surely to blame."""
    stop, seconds = task.stop, time.monotonic() - task.began
    if stop and stop.timeout and (stop.heard or sole):
        task.verdict = Verdict("JobTimeout", stop.timeout, stop.where, seconds)
    elif crash and sole and not stop:
        task.verdict = Verdict("JobCrashed", f"Its process {crash}.", "", seconds)
    elif (stop and stop.timeout) or (crash and not stop):
        task.alone = True
    else:
        task.interrupted = True
