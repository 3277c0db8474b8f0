"""Receiving messages: one long poll on an idle queue, many polls at once on a busy one.

Earlier queues come first. A later queue is polled only while every earlier one is drained, so its
jobs do not use up the room that theirs need. How many messages a poll brings says nothing about
that, since SQS gives only a few at a time from a shallow queue. Time does. A queue is drained when

- its last polls came back empty, or
- most of its open polls have been waiting for longer than a round trip takes.

A drained queue always keeps a poll open, and that poll takes no room from the other queues.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from math import ceil, inf

from sqsjobs._util.backoff import backoff_pauses
from sqsjobs._util.logs import log
from sqsjobs.connections.async_connection import AsyncConnection
from sqsjobs.connections.base import BATCH, Message, is_fifo, short_name
from sqsjobs.errors import AccessDenied, QueueNotFound, SqsJobsError
from sqsjobs.worker.config import Config
from sqsjobs.worker.coordinator import Coordinator

LONG_WAIT_S = 20
SHORT_WAIT_S = 2
# The lower a poll's wait, the likelier SQS is to answer with nothing although there are messages.
# So a poll this brief is never what decides on priority, or that the worker has run out of work.
BRIEF_WAIT_S = 1
MAX_POLLS_PER_QUEUE = 32
LATENCY_MARGIN_S = 0.1
HUNG_AFTER_S = 180


@dataclass(eq=False)
class _Poll:
    opened_at: float
    limit: int
    wait: int


@dataclass
class PolledQueue:
    """What the poller knows about one queue."""

    name: str
    is_paused: bool = False
    no_polls_before: float = 0
    one_message_at_a_time_until: float = 0
    open_polls: list[_Poll] = field(default_factory=list)  # The oldest is first.
    wanted_polls: int = 1
    empty_replies_in_a_row: int = 0
    confirmed_empty_at: float = -inf  # When the last longer poll that found nothing was opened.
    failures: int = 0
    pauses_after_failure: Iterator[float] | None = None


class Poller:
    """Keeps as many polls open as there is room for their messages."""

    def __init__(
        self,
        connection: AsyncConnection,
        config: Config,
        coordinator: Coordinator,
        on_messages: Callable[[list[Message]], None],
        *,
        round_trip: Callable[[], float],
        known_empty: Collection[str] = (),
    ) -> None:
        self.queues = {name: PolledQueue(name) for name in config.queues}
        for name in known_empty:  # Otherwise each would hold up the later ones for a moment.
            self.queues[name].empty_replies_in_a_row = 2
        self._connection = connection
        self._config = config
        self._coordinator = coordinator
        self._on_messages = on_messages
        self._round_trip = round_trip
        self._ends_at = coordinator.now() + config.max_time

    @property
    def has_paused_queue(self) -> bool:
        return any(queue.is_paused for queue in self.queues.values())

    @property
    def is_failing(self) -> bool:
        """Whether some queue's polls keep failing."""
        return any(queue.failures > 2 for queue in self.queues.values())

    def has_hung_poll(self) -> bool:
        """Whether a poll has been open for far longer than any timeout allows."""
        too_old = self._coordinator.now() - HUNG_AFTER_S
        polls = (poll for queue in self.queues.values() for poll in queue.open_polls)
        return any(poll.opened_at < too_old for poll in polls)

    def empty_queues(self) -> list[str]:
        """Return the queues that are surely empty. A FIFO poll may be waiting for a busy group."""
        now = self._coordinator.now()
        return [
            name
            for name, queue in self.queues.items()
            if self._polls_are_waiting(queue, now) and not queue.failures and not is_fifo(name)
        ]

    def all_empty_since(self, moment: float) -> bool:
        """Whether polls opened since then have confirmed that no unpaused queue has a job due."""
        queues = self.queues.values()
        return all(queue.is_paused or queue.confirmed_empty_at >= moment for queue in queues)

    def refill(self, room: int, least: int) -> None:
        """Open polls for up to `room` messages in all, none of them for fewer than `least`."""
        now = self._coordinator.now()
        for queue in self.queues.values():
            if queue.is_paused or now < queue.no_polls_before:
                continue
            room_left = room - sum(poll.limit for poll in queue.open_polls)
            while len(queue.open_polls) < queue.wanted_polls and room_left >= least:
                limit = 1 if now < queue.one_message_at_a_time_until else min(room_left, BATCH)
                self._open_poll(queue, limit, now)
                room_left -= limit
            if not self._is_drained(queue, now):
                return

    def _is_drained(self, queue: PolledQueue, now: float) -> bool:
        return queue.empty_replies_in_a_row >= 2 or self._polls_are_waiting(queue, now)

    def _polls_are_waiting(self, queue: PolledQueue, now: float) -> bool:
        if not queue.open_polls:
            return False
        middle_poll = queue.open_polls[len(queue.open_polls) // 2]
        return now - middle_poll.opened_at >= self._prompt_reply_time()

    def _prompt_reply_time(self) -> float:
        """A poll that is open for longer than this found no message when it arrived."""
        return LATENCY_MARGIN_S + 2 * self._round_trip()

    def _open_poll(self, queue: PolledQueue, limit: int, now: float) -> None:
        if not queue.open_polls and len(self.queues) > 1:
            # If this poll is still open by then, the later queues get their turn.
            self._coordinator.wake(after=self._prompt_reply_time())
        poll = _Poll(now, limit, self._wait_for_next_poll(queue, now))
        queue.open_polls.append(poll)
        self._coordinator.spawn(self._receive(queue, poll))

    def _wait_for_next_poll(self, queue: PolledQueue, now: float) -> int:
        if self._config.brief_polls:
            must_confirm = self._config.stop_when_empty and queue.empty_replies_in_a_row
            return SHORT_WAIT_S if must_confirm or len(self.queues) > 1 else BRIEF_WAIT_S
        # A poll cannot be cancelled, so only one on each queue is long.
        if any(poll.wait > SHORT_WAIT_S for poll in queue.open_polls):
            return SHORT_WAIT_S
        return ceil(min(LONG_WAIT_S, max(self._ends_at - now, BRIEF_WAIT_S)))

    async def _receive(self, queue: PolledQueue, poll: _Poll) -> None:
        try:
            messages = await self._connection.receive(
                queue.name, limit=poll.limit, wait=poll.wait, lease=self._config.lease
            )
        except (AccessDenied, QueueNotFound) as error:
            self._coordinator.abort(error)
        except SqsJobsError as error:
            self._back_off(queue, error)
        else:
            self._note_reply(queue, poll, len(messages))
            self._on_messages(messages)
        finally:
            queue.open_polls.remove(poll)
            self._coordinator.wake()

    def _note_reply(self, queue: PolledQueue, poll: _Poll, message_count: int) -> None:
        if queue.failures > 1:
            log.info("The queue %s answers again.", short_name(queue.name))
        queue.failures = 0
        queue.pauses_after_failure = None
        if message_count:
            queue.empty_replies_in_a_row = 0
            if self._coordinator.now() - poll.opened_at < self._prompt_reply_time():
                queue.wanted_polls = min(queue.wanted_polls + 1, MAX_POLLS_PER_QUEUE)
            return
        is_reliable = poll.wait > BRIEF_WAIT_S
        queue.empty_replies_in_a_row += 2 if is_reliable else 1
        # One brief poll that finds nothing may be a false answer on a busy queue.
        is_empty = queue.empty_replies_in_a_row >= 2
        queue.wanted_polls = 1 if is_empty else max(queue.wanted_polls - 1, 1)
        if is_reliable:
            queue.confirmed_empty_at = max(queue.confirmed_empty_at, poll.opened_at)

    def _back_off(self, queue: PolledQueue, error: SqsJobsError) -> None:
        now = self._coordinator.now()
        if now < queue.no_polls_before:
            return  # Polls that were open together fail together, and count as one failure.
        queue.failures += 1
        queue.wanted_polls = 1
        queue.pauses_after_failure = queue.pauses_after_failure or backoff_pauses(0.1, 5)
        pause = next(queue.pauses_after_failure)
        queue.no_polls_before = now + pause
        self._coordinator.wake(after=pause)
        if queue.failures > 1:  # A single failure is routine, as idle connections get closed.
            log.warning("%s Trying again in %.1fs.", error, pause)
