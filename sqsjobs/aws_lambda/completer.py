"""Carrying out the settlements of one event, in batches.

Lambda deletes an event's messages itself when the handler returns. So this sends each job's next
state first, and then sees to it that Lambda keeps the messages that have to stay.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from sqsjobs import connections, settings
from sqsjobs._util.backoff import backoff_pauses
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Message, Refusals
from sqsjobs.connections.batch_calls import PARALLEL_CALLS, in_batches
from sqsjobs.core.execute import hand_back, settle
from sqsjobs.core.execute.settlement import MAKE_VISIBLE, NextMessage, Settlement, leave_on_queue
from sqsjobs.errors import SqsJobsError, Unavailable
from sqsjobs.runner.held_job import HeldJob

Entry = TypeVar("Entry")

OUTAGE_TIMEOUT_S = 45  # For how long sends are repeated in an outage, if the deadline allows.


class UnfinishedJobs(SqsJobsError):
    """Raised so that Lambda keeps the messages that are still on the queue."""


class Completer:
    """Holds the settlement of each of an event's jobs, once it has one."""

    def __init__(self, jobs: Sequence[HeldJob], give_up_at: float) -> None:
        self.settlements: dict[HeldJob, Settlement] = {}
        self._jobs = jobs
        self._give_up_at = give_up_at

    def is_to_be_deleted(self, job: HeldJob) -> bool:
        """Whether the job's next state is safe, and its message is no longer needed."""
        settlement = self.settlements.get(job)
        return settlement is not None and not settlement.send and settlement.hide_for is None

    def finish(self) -> list[Message]:
        """Hand back the jobs without a settlement, carry all out, and return what must stay.

        Raises:
            UnfinishedJobs: Lambda would not read the answer, or something went wrong.
        """
        self._hand_back([job for job in self._jobs if job not in self.settlements])
        self.send_next_states(self._jobs)
        staying = [job for job in self._jobs if not self.is_to_be_deleted(job)]
        errors = [each.error for each in self.settlements.values() if each.error]
        if not staying and not errors:
            return []

        connection = connections.get()
        hides = {job: (job.message.handle, self.settlements[job].hide_for or 0) for job in staying}
        _call_for_each_queue(connection.hide, hides)
        if settings.current().partial_batch and not errors:
            return [job.message for job in staying]
        # After an error Lambda deletes nothing, so the finished jobs would run again.
        finished = filter(self.is_to_be_deleted, self._jobs)
        _call_for_each_queue(connection.delete, {job: job.message.handle for job in finished})
        raise UnfinishedJobs(
            f"{len(staying)} of {len(self._jobs)} message(s) stay on the queue. "
            + (errors[0] if errors else "SQSJOBS_PARTIAL_BATCH would spare this error.")
        )

    def send_next_states(self, jobs: Sequence[HeldJob]) -> None:
        """Make the sends of these jobs' settlements. Afterwards none of them has one left."""
        give_up_at = min(self._give_up_at, time.monotonic() + OUTAGE_TIMEOUT_S)
        pauses = backoff_pauses(first=0.1, longest=2)
        unsent = self._unsent(jobs)
        while unsent:
            pause = next(pauses)
            errors = _send(unsent)
            is_out_of_time = time.monotonic() + pause > give_up_at
            for job, message in unsent.items():
                error = errors.get(job)
                if error is None:
                    self.settlements[job] = self.settlements[job]._replace(send=None)
                elif not isinstance(error, Unavailable):
                    self.settlements[job] = settle.after_refused_send(
                        job.message, message, error, connections.get()
                    )
                elif is_out_of_time:
                    self.settlements[job] = leave_on_queue(error)
            unsent = self._unsent(jobs)
            if unsent:
                time.sleep(pause)

    def _unsent(self, jobs: Sequence[HeldJob]) -> dict[HeldJob, NextMessage]:
        sends = {job: self.settlements[job].send for job in jobs if job in self.settlements}
        return {job: message for job, message in sends.items() if message}

    def _hand_back(self, jobs: Sequence[HeldJob]) -> None:
        if jobs:
            # This import is slow enough to show in a cold start, which seldom comes here.
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
                self.settlements.update(zip(jobs, pool.map(_hand_back, jobs), strict=True))


def _hand_back(job: HeldJob) -> Settlement:
    connection = connections.get()
    previous = job.previous_run
    # A job that may have crashed its process keeps its receive count, so redrive can end a loop.
    if job.must_run_alone and job.stage_began_at and not job.has_run:
        return MAKE_VISIBLE
    try:
        limits = connection.limits(job.message.queue)
    except SqsJobsError:
        return hand_back.hand_back(job.message, connection, previous)
    # Without partial batch responses, a message that stays costs the function an error.
    may_stay = settings.current().partial_batch and not hand_back.is_early(job.message)
    if may_stay and hand_back.can_simply_reappear(job.message, limits, previous):
        return MAKE_VISIBLE
    return hand_back.hand_back(job.message, connection, previous)


def _send(messages: Mapping[HeldJob, NextMessage]) -> dict[HeldJob, Exception]:
    """Send each message. Return the error for each job whose message was not sent."""
    # These imports are slow enough to show in a cold start, which seldom comes here.
    from concurrent.futures import ThreadPoolExecutor

    from sqsjobs.connections.sender import MessageSender, OutgoingMessage

    connection = connections.get()
    outgoing = [OutgoingMessage(connection, each.queue, each.entry()) for each in messages.values()]
    with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
        errors = MessageSender(pool).send(outgoing)
    return {job: errors[index] for index, job in enumerate(messages) if index in errors}


def _call_for_each_queue(
    call: Callable[[str, Sequence[Entry]], Refusals], entries: Mapping[HeldJob, Entry]
) -> None:
    by_queue = defaultdict(list)
    for job, entry in entries.items():
        by_queue[job.message.queue].append(entry)
    for queue, queue_entries in by_queue.items():
        for error in in_batches(call, queue, queue_entries).values():
            log.warning("%s", error)
