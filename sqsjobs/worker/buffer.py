"""Messages that are held but not yet in a runner, in the order in which they should start."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable

from sqsjobs.runner.task import Task


class Buffer:
    def __init__(self, queues: Iterable[str]) -> None:
        self.urgent: deque[Task] = deque()  # to be settled after a kill, or tried alone
        self._ready: dict[str, deque[Task]] = {queue: deque() for queue in queues}
        self._lines: dict[Hashable, deque[Task]] = {}  # FIFO groups; only the first has its turn
        self.ready = 0
        self.in_line = 0

    def add(self, task: Task) -> None:
        if task.line:
            line = self._lines.setdefault(task.line, deque())
            line.append(task)
            self.in_line += 1
            if len(line) > 1:
                return
        self._offer(task)

    def has_turn(self, task: Task) -> bool:
        """Before it is added: whether none of its FIFO group is ahead of it."""
        return task.line not in self._lines

    def put_back(self, task: Task) -> None:
        self._offer(task, first=True)

    def take(self) -> Task:
        self.ready -= 1
        return next(filter(None, self._ready.values())).popleft()

    def remove(self, unwanted: Callable[[Task], bool]) -> list[Task]:
        removed: list[Task] = []
        for queue, tasks in self._ready.items():
            self._ready[queue] = deque()
            for task in tasks:
                (removed if unwanted(task) else self._ready[queue]).append(task)
        self.ready -= len(removed)
        return removed

    def advance(self, task: Task) -> None:
        """The first of a FIFO group is deleted, so it is the next one's turn."""
        if (line := self._lines.get(task.line)) and line[0] is task:
            line.popleft()
            self.in_line -= 1
            if line:
                self._offer(line[0])
            else:
                del self._lines[task.line]

    def cut(self, task: Task) -> list[Task]:
        """Take it out of its FIFO group, and return those behind it, which cannot run either."""
        line = self._lines.get(task.line)
        if not line or task not in line:
            return []
        behind = []
        while (last := line.pop()) is not task:
            behind.append(last)
        if not line:
            del self._lines[task.line]
        self.in_line -= len(behind) + 1
        return behind

    def _offer(self, task: Task, first: bool = False) -> None:
        if task.alone or task.verdict:
            return self.urgent.append(task)
        tasks = self._ready[task.message.queue]
        tasks.appendleft(task) if first else tasks.append(task)
        self.ready += 1
