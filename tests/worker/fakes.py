"""A fake clock, queue service and job process, for testing the supervisor's parts one by one."""

import asyncio
import itertools
import selectors
from collections import Counter, deque
from types import SimpleNamespace

from sqsjobs.connections.base import Message
from sqsjobs.runner import frames
from sqsjobs.runner.held_job import HeldJob
from sqsjobs.runner.job_process import JobProcess

_numbers = itertools.count()


def message(queue="default", group=None, receives=1):
    name = f"message-{next(_numbers)}"
    attributes = {"ApproximateReceiveCount": receives}
    if group:
        attributes["MessageGroupId"] = group
    return Message.of(queue, name, name, '{"job": "a"}', attributes, 0)


def held(count, **options):
    return [HeldJob(message(**options)) for _ in range(count)]


class _SkippingSelector(selectors.DefaultSelector):
    """Where an event loop would wait, this moves its clock on instead."""

    time = 1000.0

    def select(self, timeout=None):
        events = super().select(0)
        if not events:
            self.time += timeout or 0
        return events


class FakeCoordinator:
    """The supervisor's side of its parts, on an event loop whose time passes only in `run`."""

    def __init__(self):
        self._selector = _SkippingSelector()
        self.loop = asyncio.SelectorEventLoop(self._selector)
        self.loop.time = self.now
        self.errors = []
        self.step = lambda: None
        self._tasks = []

    def now(self):
        return self._selector.time

    def spawn(self, work):
        self._tasks.append(self.loop.create_task(work))

    def wake(self, after=0):
        self.loop.call_later(after, lambda: self.step())

    def abort(self, error):
        self.errors.append(error)

    def run(self, seconds):
        """Let time pass, and call `step` on each tick and wake-up as the supervisor would."""

        async def tick():
            end = self.now() + seconds
            while self.now() < end - 1e-6:
                self.step()
                await asyncio.sleep(min(0.05, end - self.now()))

        self.loop.run_until_complete(tick())
        for task in self._tasks:
            if task.done():
                task.result()

    def close(self):
        self.step = lambda: None
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            self.loop.run_until_complete(asyncio.wait(self._tasks))
        self.loop.close()


class FakeService:
    """An `AsyncConnection` that records its calls."""

    def __init__(self, coordinator):
        self.latency = 0.01
        self.most_per_receive = 10
        self.depth = Counter()
        self.errors = {}  # An action's name, and the error with which it fails.
        self.calls = []
        self._now = coordinator.now

    def made(self, action):
        return [call for call in self.calls if call.action == action]

    async def receive(self, queue, *, limit, wait, lease):
        await self._call("receive", queue, wait=wait)
        give_up_at = self._now() + wait
        while not self.depth[queue] and self._now() < give_up_at:
            await asyncio.sleep(0.05)
        count = min(limit, self.most_per_receive, self.depth[queue])
        self.depth[queue] -= count
        return [message(queue) for _ in range(count)]

    async def send(self, queue, entries):
        return await self._call("send", queue, entries=entries)

    async def delete(self, queue, handles):
        return await self._call("delete", queue, entries=handles)

    async def hide(self, queue, changes):
        return await self._call("hide", queue, entries=changes)

    async def _call(self, action, queue, **details):
        self.calls.append(SimpleNamespace(action=action, queue=queue, at=self._now(), **details))
        await asyncio.sleep(self.latency)
        if action in self.errors:
            raise self.errors[action]
        return {}


class FakeChild:
    """A `ChildProcess` that says what the test puts in `says`."""

    def __init__(self, now):
        self.launched_at = now
        self.has_hung_up = False
        self.was_killed = False
        self.heard = []
        self.says = deque()

    def send(self, frame):
        self.heard.append(frame)

    def read(self):
        return [self.says.popleft()] if self.says else None

    def has_exited(self):
        return self.has_hung_up

    def kill(self):
        self.was_killed = True
        return "exited with code 3"


class FakeProcesses:
    """Makes job processes around fake children, and is their `Owner` and their clock."""

    def __init__(self, grace=25):
        self.time = 1000.0
        self.grace = grace
        self.started = []
        self.finished = []
        self.needing_process = []
        self.handed_back = []

    def now(self):
        return self.time

    def start(self):
        self.started.append(JobProcess(FakeChild(self.time), self, self.now, grace=self.grace))
        return self.started[-1]

    def flush(self, process):
        pass

    def discard(self, process):
        pass

    def job_finished(self, job, settlement, seconds, report):
        self.finished.append(job)

    def job_needs_process(self, job):
        self.needing_process.append(job)

    def job_needs_hand_back(self, job):
        self.handed_back.append(job)


def say(process, *said):
    """Have the child send these frames, and the parent read them."""
    process.child.says.extend(said)
    while process.read():
        pass


def finish(process, job):
    say(process, frames.Finished(job.ticket, None, 0.001, None))
