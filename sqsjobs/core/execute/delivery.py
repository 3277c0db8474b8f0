"""One received message on its way through the core."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from sqsjobs import connections
from sqsjobs._util import job_timer
from sqsjobs._util.logs import log
from sqsjobs.connections.base import Connection, Message
from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.definition.options import Options
from sqsjobs.core.execute.control_flow import ControlFlow, Fail, Unrecognized, Wait
from sqsjobs.core.execute.runtime_hooks import RunState, RuntimeHooks
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.execute.settlement import PAUSE_AFTER_ERROR_S
from sqsjobs.core.message import codec, packing
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import ConfigurationError, ServiceError, UnknownJob, UnreadableMessage

_DEFAULT_OPTIONS = Options()


@dataclass(slots=True, repr=False, eq=False)  # A repr would show the payload.
class Delivery:
    """A message, and what is known so far about its job."""

    message: Message
    # The connection that the message came from. None stands for the default one, on a worker and
    # on Lambda, where it is opened only if it is needed: opening it imports boto3.
    given_connection: Connection | None
    runtime: RuntimeHooks
    envelope: Envelope
    job_class: type[JobBase] | None = None
    options: Options = _DEFAULT_OPTIONS
    blocked_by: ControlFlow | None = None  # Why the job cannot run.
    payload: dict[str, Any] | None = None  # None until `open_payload` has been called.
    started_at: float = 0  # 0 means that no run was attempted.
    seconds: float = 0
    notes: dict[str, Any] = field(default_factory=dict)
    cache: dict[str, Any] = field(default_factory=dict)  # For objects that last one delivery.

    @property
    def connection(self) -> Connection:
        """The connection that the message came from."""
        return self.given_connection or connections.get()

    @property
    def attempts(self) -> int:
        """The number of this try, starting at 1."""
        return self.envelope.failures + 1

    def open_payload(self) -> dict[str, Any]:
        """Return the job's fields as JSON values, or raise the `ControlFlow` for why not."""
        if self.payload is None:
            self.payload = self._unpack()
        return self.payload

    def build_job(self) -> JobBase:
        """Return a fresh instance of the job, as it was dispatched."""
        if self.job_class is None:
            raise UnknownJob(f"{self.envelope.job} cannot be built here.")
        payload = self.open_payload()
        try:
            return codec.decode(self.job_class, payload)
        except ValueError as error:
            reason = UnknownJob(f"The payload does not fit {self.envelope.job}: {error}")
            raise Unrecognized(reason) from None

    def leave_note(self, extension: str, note: Any) -> None:
        """Give an extension a JSON value for its `on_outcome`, which finds it in `notes`.

        The note outlives a kill of this process, but is never sent in a message. None removes it.
        """
        if note is None:
            self.notes.pop(extension, None)
        else:
            self.notes[extension] = note
        self.keep_state()

    def keep_state(self) -> None:
        """Have the runtime keep what this delivery has gained, in case this process is killed."""
        saved_outcome = (self.envelope.uses or {}).get(SavedOutcome.uses_key)
        self.runtime.keep(RunState(self.envelope.checkpoint, saved_outcome, self.notes))

    def _unpack(self) -> dict[str, Any]:
        envelope = self.envelope
        if self.options.encrypted and "key" not in (envelope.packed or ()):
            raise Fail(UnreadableMessage(f"{envelope.job} must be encrypted, and this one is not."))
        if not envelope.packed:
            return envelope.data or {}
        try:
            with job_timer.paused():
                return packing.unpack(envelope, self.connection)
        except UnreadableMessage as error:
            raise Fail(error) from None
        except ConfigurationError as error:  # The next deploy may bring the key or the bucket.
            raise Unrecognized(UnknownJob(str(error))) from None
        except ServiceError as error:
            log.warning("Job %s waits for the bucket. %s", envelope.id, error)
            raise Wait(PAUSE_AFTER_ERROR_S) from None


current_delivery: ContextVar[Delivery] = ContextVar("sqsjobs.current_delivery")
"""The delivery whose job is running in this context."""
