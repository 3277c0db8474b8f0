"""What must happen after a job is over.

The follow-ups are, in order: recording a failure on the dead-letter queue; each extension's
`on_outcome`, such as sending a chain's next step or freeing a lock; the log line and the listeners;
and `failed()`. They run outside the job's timeout.

Each happens at least once, and `handle()` never runs again for their sake. To that end the outcome
is saved, with the names of the follow-ups that are done, and given to the runtime after each.

- If the process is killed, the runtime passes the saved outcome to another, which does the rest.
- If a follow-up meets an outage, nothing waits for it. The message goes back to its queue with the
  saved outcome in it, and its next delivery does the rest.
- If a follow-up can never work as things are, say because a queue is missing, the job is listed as
  failed with that reason. Its record holds the saved outcome, so retrying it does only the rest.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message
from sqsjobs.connections.batch_calls import send_one
from sqsjobs.core import extensions
from sqsjobs.core.definition.base import has_failed_hook
from sqsjobs.core.execute import announce, checkpoints, dead_letters, requeue
from sqsjobs.core.execute.delivery import Delivery
from sqsjobs.core.execute.outcomes import Failed, FinalOutcome
from sqsjobs.core.execute.run import run_failed_hook
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.execute.settlement import DELETE, Settlement
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope, Failure
from sqsjobs.errors import (
    AccessDenied,
    ConfigurationError,
    DispatchError,
    QueueNotFound,
    SqsJobsError,
    StoreError,
    Unavailable,
)

MAX_FAILED_HOOK_STARTS = 3

# The names of the core's own follow-ups. An extension's follow-up has the extension's name.
_RECORD_FAILURE = "record"
_ANNOUNCE = "announce"
_FAILED_HOOK = "failed()"


def finish(delivery: Delivery, outcome: FinalOutcome) -> Settlement:
    """Do the follow-ups of a job that has just ended, and say what becomes of its message."""
    has_follow_ups = _has_follow_ups_to_protect(delivery, outcome)
    failure = None
    if isinstance(outcome, Failed):
        failure = dead_letters.describe_failure(delivery, outcome.error)
        if not has_follow_ups:
            # Nothing has to wait for the record, so the completer can send it along with others.
            with suppress(SqsJobsError):
                record = dead_letters.failure_record(
                    delivery.message, outcome.envelope, failure, delivery.connection
                )
                announce.announce_outcome(delivery, outcome)
                return Settlement(record)
    elif not has_follow_ups:
        announce.announce_outcome(delivery, outcome)
        return DELETE
    return _FollowUps(delivery, outcome, SavedOutcome.describing(outcome, failure)).run()


def resume(delivery: Delivery, saved: SavedOutcome) -> Settlement:
    """Do the follow-ups that an earlier delivery or process left undone."""
    return _FollowUps(delivery, saved.restore(delivery.envelope), saved).run()


def give_up(delivery: Delivery, saved: SavedOutcome, error: BaseException) -> Settlement:
    """List a job as failed because its follow-ups cannot be done."""
    return _FollowUps(delivery, saved.restore(delivery.envelope), saved).list_as_failed(error)


def record_and_postpone(delivery: Delivery, outcome: Failed) -> Settlement:
    """Record a failure, and leave the other follow-ups to the message's next delivery.

    This runs none of the app's code, so a runtime can call it when it has no job process.
    """
    saved = SavedOutcome.describing(outcome, dead_letters.describe_failure(delivery, outcome.error))
    follow_ups = _FollowUps(delivery, outcome, saved)
    follow_ups.record_failure()
    return follow_ups.postpone(Unavailable("No process is free to do it."))


def after_refused_record(
    message: Message, record_body: str, error: Exception, connection: Connection
) -> Settlement:
    """Keep a failure whose record the completer could not send, so that the job is not rerun."""
    envelope = Envelope.parse(record_body)
    saved = SavedOutcome(outcome="failed", failure=envelope.failure, finished=(_ANNOUNCE,))
    return _postpone(message, envelope.replace(failure=None), saved, error, connection)


def extensions_with_follow_ups(delivery: Delivery) -> dict[str, Extension]:
    """Return, by name, the job's extensions that override `on_outcome`."""
    found = extensions.for_job(delivery.options, [*(delivery.envelope.uses or ()), *delivery.notes])
    return {
        name: extension
        for name, extension in found.items()
        if type(extension).on_outcome is not Extension.on_outcome
    }


def is_outage(error: BaseException) -> bool:
    """Whether the same call may work later, with nothing changed."""
    if isinstance(error, DispatchError):
        return all(map(is_outage, error.errors))
    return isinstance(error, Unavailable | StoreError)


def is_fatal(error: BaseException) -> bool:
    """Whether an error from one of the worker's own queues means that it cannot go on."""
    return isinstance(error, AccessDenied | QueueNotFound | ConfigurationError)


class _FollowUps:
    def __init__(self, delivery: Delivery, outcome: FinalOutcome, saved: SavedOutcome) -> None:
        self._delivery = delivery
        self._outcome = outcome
        self._saved = saved
        self._errors: list[BaseException] = []

    def run(self) -> Settlement:
        delivery = self._delivery
        self._save(self._saved)
        self.record_failure()
        if self._errors:  # The other follow-ups may count on the record, so they wait too.
            return self.postpone(self._errors[0])

        for name, extension in extensions_with_follow_ups(delivery).items():
            self._attempt(name, partial(extension.on_outcome, delivery, self._outcome))
        self._attempt(_ANNOUNCE, partial(announce.announce_outcome, delivery, self._outcome))
        if isinstance(self._outcome, Failed) and _has_failed_hook(delivery):
            self._attempt(_FAILED_HOOK, partial(self._call_failed_hook, self._outcome.error))
        checkpoints.forget(delivery)

        for error in self._errors:
            if not is_outage(error):
                return self.list_as_failed(error)
        return self.postpone(self._errors[0]) if self._errors else DELETE

    def record_failure(self) -> None:
        if self._saved.failure:
            # Retrying this record must run the job, so it does not get the saved outcome.
            envelope = SavedOutcome.remove_from(self._delivery.envelope)
            self._attempt(
                _RECORD_FAILURE, partial(self._send_record, envelope, self._saved.failure)
            )

    def list_as_failed(self, error: BaseException) -> Settlement:
        failure = dead_letters.describe_failure(self._delivery, error)
        failure.text += f" (The job had ended as {self._saved.outcome}. A retry does what follows.)"
        try:
            self._send_record(self._delivery.envelope, failure)
        except SqsJobsError as send_error:
            return self.postpone(send_error)
        announce.announce_outcome(self._delivery, Failed(self._delivery.envelope, error))
        return DELETE

    def _attempt(self, name: str, follow_up: Callable[[], None]) -> None:
        if name in self._saved.finished:
            return
        try:
            follow_up()
        except self._delivery.runtime.not_job_errors:
            raise
        except BaseException as error:
            self._errors.append(error)
        else:
            self._save(self._saved.replace(finished=(*self._saved.finished, name)))

    def _save(self, saved: SavedOutcome) -> None:
        self._saved = saved
        self._delivery.envelope = saved.put_in(self._delivery.envelope)
        self._delivery.keep_state()

    def _send_record(self, envelope: Envelope, failure: Failure) -> None:
        connection = self._delivery.connection
        record = dead_letters.failure_record(self._delivery.message, envelope, failure, connection)
        send_one(connection, record.queue, record.entry())

    def _call_failed_hook(self, error: BaseException) -> None:
        starts = self._saved.failed_hook_starts
        if starts >= MAX_FAILED_HOOK_STARTS:
            text = "%s.failed() was begun %d times and never finished. It is not called again."
            log.error(text, self._delivery.envelope.job, starts)
            return
        self._save(self._saved.replace(failed_hook_starts=starts + 1))
        if not run_failed_hook(self._delivery, error):
            # Only a start that its process did not survive counts, however long an outage lasts.
            self._save(self._saved.replace(failed_hook_starts=starts))
            raise Unavailable("failed() needs the store or the bucket, which did not answer.")

    def postpone(self, error: BaseException) -> Settlement:
        delivery = self._delivery
        return _postpone(
            delivery.message, delivery.envelope, self._saved, error, delivery.given_connection
        )


def _postpone(
    message: Message,
    envelope: Envelope,
    saved: SavedOutcome,
    error: BaseException,
    connection: Connection | None,
) -> Settlement:
    log.warning("Job %s is over, and what follows it has to wait. %s", envelope.id, error)
    settlement = requeue.for_follow_ups(message, envelope, saved, connection)
    if is_outage(error):
        return settlement
    return settlement._replace(error=str(error), is_fatal=is_fatal(error))


def _has_follow_ups_to_protect(delivery: Delivery, outcome: FinalOutcome) -> bool:
    """Whether anything follows but a failure's record and the log line. Most jobs have nothing."""
    return bool(
        extensions_with_follow_ups(delivery)
        or delivery.envelope.checkpoint
        or announce.has_listeners(outcome)
        or (isinstance(outcome, Failed) and _has_failed_hook(delivery))
    )


def _has_failed_hook(delivery: Delivery) -> bool:
    return delivery.job_class is not None and has_failed_hook(delivery.job_class)
