"""The polls: one long one on an idle queue, many on a busy one, and earlier queues first."""

import asyncio
import random
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from math import ceil, inf
from typing import Any, Protocol

from sqsjobs._util.logs import log
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import BATCH, Message, is_fifo, short_name
from sqsjobs.errors import AccessDenied, QueueNotFound, SqsJobsError
from sqsjobs.worker.config import Config

LONG_WAIT, BRIEF_WAIT = 20, 1
MAX_POLLS = 32
DRY_AFTER = 0.15  # a poll that has been open this long is waiting on an empty queue
LONGEST_PAUSE = 5


class Receiver(Protocol):
    def spawn(self, work: Coroutine[Any, Any, None]) -> None: ...
    def abort(self, error: SqsJobsError) -> None: ...
    def arrived(self, messages: list[Message]) -> None: ...
    def wake(self) -> None: ...


@dataclass
class Source:
    queue: str
    paused: bool = False
    polls: int = 0
    has_long_poll: bool = False
    width: int = 1  # how many polls it deserves
    asked: int = 0  # messages that its open polls may bring
    dry_at: float = inf
    answered_at: float = -inf
    empty_since: float = -inf  # when the last poll that found nothing began
    failures: int = 0
    retry_at: float = 0
    singly_until: float = 0

    def is_dry(self, now: float) -> bool:
        return self.polls > 0 and now >= self.dry_at


class Poller:
    def __init__(self, feed: AsyncConnection, config: Config, receiver: Receiver) -> None:
        self._feed, self._config, self._receiver = feed, config, receiver
        self._ends_at = time.monotonic() + config.max_time
        self.sources = {queue: Source(queue) for queue in config.queues}

    @property
    def any_paused(self) -> bool:
        return any(source.paused for source in self.sources.values())

    @property
    def failing(self) -> bool:
        return any(source.failures > 2 for source in self.sources.values())

    def overdue(self, now: float) -> bool:
        """Whether a poll has been open for far longer than any timeout allows."""
        sources = self.sources.values()
        return any(s.polls and now - max(s.answered_at, s.dry_at) > 180 for s in sources)

    def known_empty(self) -> list[str]:
        """The queues on which a poll is waiting. On FIFO it may be waiting for a group's turn."""
        now = time.monotonic()
        waiting = (s.queue for s in self.sources.values() if s.is_dry(now) and not s.failures)
        return [queue for queue in waiting if not is_fifo(queue)]

    def found_nothing_since(self, moment: float) -> bool:
        return all(s.paused or s.empty_since >= moment for s in self.sources.values())

    def refill(self, now: float, room: int, least: int) -> None:
        """Ask for up to `room` messages, at least `least` at a time."""
        for source in self.sources.values():
            if source.paused or now < source.retry_at or source.is_dry(now):
                continue  # a dry queue's poll takes no room, so it never slows a busy one
            room -= source.asked
            while source.polls < source.width and room >= least:
                limit = 1 if now < source.singly_until else min(room, BATCH)
                self._open(source, limit, now)
                room -= limit
            if not source.is_dry(now):
                return

    def _open(self, source: Source, limit: int, now: float) -> None:
        if not source.polls and now - source.answered_at > DRY_AFTER:
            source.dry_at = now + DRY_AFTER
            # Only a clock tells that a poll is waiting; later queues are polled from then on.
            asyncio.get_running_loop().call_later(DRY_AFTER, self._receiver.wake)
        long = not (source.has_long_poll or self._config.brief_polls)
        wait = ceil(min(LONG_WAIT, max(self._ends_at - now, 1))) if long else BRIEF_WAIT
        source.polls, source.asked = source.polls + 1, source.asked + limit
        source.has_long_poll |= long
        self._receiver.spawn(self._poll(source, limit, wait, long))

    async def _poll(self, source: Source, limit: int, wait: int, long: bool) -> None:
        began, lease = time.monotonic(), self._config.lease
        try:
            messages = await self._feed.receive(source.queue, limit=limit, wait=wait, lease=lease)
        except (AccessDenied, QueueNotFound) as error:
            self._receiver.abort(error)
        except SqsJobsError as error:
            self._back_off(source, error)
        else:
            self._learn(source, len(messages), limit, began)
            self._receiver.arrived(messages)
        finally:
            source.polls, source.asked = source.polls - 1, source.asked - limit
            source.has_long_poll &= not long
            self._receiver.wake()

    def _learn(self, source: Source, count: int, limit: int, began: float) -> None:
        if source.failures > 1:
            log.info("The queue %s answers again.", short_name(source.queue))
        source.failures, source.answered_at = 0, time.monotonic()
        if 2 * count > limit:
            source.width = min(source.width + 1, MAX_POLLS)
            source.dry_at = source.answered_at + DRY_AFTER
        else:
            source.width, source.dry_at = max(source.width - 1, 1) if count else 1, 0
        if not count:
            source.empty_since = max(source.empty_since, began)

    def _back_off(self, source: Source, error: SqsJobsError) -> None:
        now = time.monotonic()
        if now < source.retry_at:
            return  # its sibling polls fail together
        source.failures, source.width = source.failures + 1, 1
        pause = min(0.05 * 2 ** min(source.failures, 10), LONGEST_PAUSE) * random.uniform(0.5, 1)
        source.retry_at, source.answered_at = now + pause, now
        asyncio.get_running_loop().call_later(pause, self._receiver.wake)
        if source.failures > 1:  # one is routine: idle connections get closed
            log.warning("%s Trying again in %.1fs.", error, pause)
