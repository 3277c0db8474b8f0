"""A message, as the parent of a runner keeps track of it."""

import itertools
from math import inf
from typing import Any, Literal, NamedTuple, Protocol

from sqsjobs.connections.base import Message, is_fifo
from sqsjobs.core.execute.settle import Disposition

Stage = Literal["waiting", "running", "settling", "mourning"]

_tickets = itertools.count()


class Verdict(NamedTuple):
    """What a job is charged with after its process has gone."""

    kind: Literal["JobTimeout", "JobCrashed"]
    text: str
    where: str
    seconds: float


class Report(NamedTuple):
    job: str
    outcome: str
    seconds: float
    waited: float


class Stop:
    """An order to end a run."""

    def __init__(self, timeout: str | None, kill_at: float) -> None:
        self.timeout = timeout  # None: it is stopped through no fault of its own
        self.kill_at = kill_at
        self.heard = False
        self.where = ""


class Task:
    stage: Stage = "waiting"
    began = 0.0
    deadline = inf
    stop: Stop | None = None
    checkpoint: tuple[float, Any] | None = None
    verdict: Verdict | None = None  # set: a runner has only to settle it
    alone = False  # it may have killed a process, and gets the next one to itself
    interrupted = False  # it was stopped part-way, uncharged
    mishaps = 0  # processes that died while it was in them, with no job running

    def __init__(self, message: Message) -> None:
        self.message = message
        self.ticket = next(_tickets)
        self.line = (message.queue, message.group) if is_fifo(message.queue) else None


class Owner(Protocol):
    """The runtime. Each task given to a runner comes back through exactly one of these."""

    def finished(
        self, task: Task, disposition: Disposition, seconds: float, report: Report | None
    ) -> None: ...

    def returned(self, task: Task) -> None:
        """It is unsettled: see its `verdict`, `alone` and `interrupted`."""
