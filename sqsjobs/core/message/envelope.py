"""The message body: one versioned JSON object.

Only `job` is required. Keys that this release does not know are kept, and forwarded with a retry.
"""

from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from sqsjobs.errors import UnreadableMessage

VERSION = 1
UNREADABLE = "(unreadable)"  # The job name under which a body that is no job message is kept.

Time = Annotated[float, Field(ge=0, le=1e11)]
Count = Annotated[int, Field(ge=0)]

# The fields that say how far a job has come. A failed job that is retried starts them again.
_PROGRESS_FIELDS = ("due_at", "failures", "releases", "first_run_at", "unknown_since", "redrives")


class Checkpoint(NamedTuple):
    """What a job gave to `current_job().save()`, and when."""

    saved_at: float
    value: Any


class Failure(BaseModel):
    """Why a job failed for good."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    type: str
    text: str
    traceback: str
    attempts: int
    at: Time
    queue: str


class Envelope(BaseModel):
    """A message body, parsed. The manual's reference page describes each key."""

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="constants")

    v: int = 0  # 0 means that the sender did not state a version. It is read as version 1.
    id: str = Field("", max_length=256)
    job: str = Field(min_length=1, max_length=256)
    group: str | None = None
    queued_at: Time = 0

    # The job's fields are in `data`, or else in `packed` as packing.py describes.
    data: dict[str, Any] | None = None
    packed: dict[str, str] | None = None
    objects: tuple[str, ...] = ()  # The keys in the bucket that this message keeps alive.
    objects_at: Time = 0

    # Each `MessageState`, by its key. A worker that does not know a key does not run the job.
    uses: dict[str, Any] | None = None

    due_at: Time = 0
    failures: Count = 0
    releases: Count = 0
    first_run_at: Time = 0
    unknown_since: Time = 0
    checkpoint: Checkpoint | None = None
    redrives: Count = 0

    failure: Failure | None = None

    def __repr_args__(self) -> list[tuple[str, str]]:
        # The other fields may hold secrets in the clear.
        return [("job", self.job), ("id", self.id)]

    @classmethod
    def parse(cls, body: str) -> Self:
        """Read a message body, or raise UnreadableMessage."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            raise UnreadableMessage(f"Not a job message: {explain(error)}") from None

    def dump(self) -> str:
        """Return the message body."""
        # ASCII holds no character that SQS forbids, and its length is its size in bytes.
        return self.model_dump_json(exclude_defaults=True, ensure_ascii=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)

    def progress(self) -> dict[str, Any]:
        """Return the fields that change from one run to the next."""
        return {name: getattr(self, name) for name in ("checkpoint", *_PROGRESS_FIELDS)}

    def with_fresh_tries(self) -> Self:
        """Return the same job with all its tries ahead of it. It keeps its checkpoint."""
        return self.replace(**dict.fromkeys(_PROGRESS_FIELDS, 0), failure=None)


class MessageState(BaseModel):
    """The typed state that one extension keeps in a message, under `uses[uses_key]`.

    Example:
        class Priority(MessageState):
            uses_key = "priority"
            level: int = 0

        envelope = Priority(level=3).put_in(envelope)
        assert Priority.of(envelope).level == 3
    """

    # The validator is built on import, since several jobs may first use it at the same time.
    model_config = ConfigDict(extra="allow")

    uses_key: ClassVar[str]

    @classmethod
    def of(cls, envelope: Envelope) -> Self | None:
        """Return the message's state. It is None if there is none, or if it has another shape."""
        if not envelope.uses or cls.uses_key not in envelope.uses:
            return None
        try:
            return cls.model_validate(envelope.uses[cls.uses_key])
        except ValidationError:
            return None

    @classmethod
    def remove_from(cls, envelope: Envelope) -> Envelope:
        """Return the envelope without this state."""
        others = {key: state for key, state in (envelope.uses or {}).items() if key != cls.uses_key}
        return envelope.replace(uses=others or None)

    def put_in(self, envelope: Envelope) -> Envelope:
        """Return the envelope with this state, in place of any that it had."""
        return envelope.replace(uses=(envelope.uses or {}) | {self.uses_key: self.as_json()})

    def as_json(self) -> dict[str, Any]:
        """Return the state as it stands in a message."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)


def explain(error: ValidationError) -> str:
    """Say what is wrong with which fields. The text goes into logs, so it quotes no value."""
    problems = error.errors(include_input=False, include_url=False)
    return "; ".join(map(_explain_problem, problems[:5]))


def _explain_problem(problem: ErrorDetails) -> str:
    # A part of the path below a field may be a dict's key, which is payload, so it is shown as *.
    # The last part is safe to show when it names a field that is missing.
    path = problem["loc"]
    shown = (0, len(path) - 1) if problem["type"] == "missing" else (0,)
    parts = [str(part) if index in shown else "*" for index, part in enumerate(path)]
    text = problem["msg"]
    if problem["type"] == "union_tag_invalid":
        text = f"Its tag should be one of {problem['ctx']['expected_tags']}"
    return f"{'.'.join(parts)}: {text}".removeprefix(": ")
