"""The message: one versioned JSON object. Only `job` is required; unknown keys ride along."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from sqsjobs.errors import UnreadableMessage

VERSION = 1
UNREADABLE = "(unreadable)"  # the `job` of a failed record that wraps a body we could not parse

Time = Annotated[float, Field(ge=0, le=1e11)]
Count = Annotated[int, Field(ge=0)]


class Failure(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    type: str
    text: str
    traceback: str
    attempts: int
    at: Time
    queue: str


class Envelope(BaseModel):
    model_config = ConfigDict(extra="allow", ser_json_inf_nan="constants")

    v: int = 0  # 0: not stated, which reads as 1
    id: str = Field("", max_length=256)
    job: str = Field(min_length=1, max_length=256)
    group: str | None = None
    queued_at: Time = 0

    # The fields: plain, or packed (see packing.py).
    data: dict[str, Any] | None = None
    packed: dict[str, str] | None = None
    objects: tuple[str, ...] = ()  # keys in the bucket that this message keeps alive
    objects_at: Time = 0

    # The state of each feature that the job cannot run without, by the feature's name.
    uses: dict[str, Any] | None = None

    # Progress.
    due_at: Time = 0
    failures: Count = 0
    releases: Count = 0
    first_run_at: Time = 0
    unknown_since: Time = 0
    checkpoint: tuple[float, Any] | None = None  # when it was saved, and what
    redrives: Count = 0

    failure: Failure | None = None

    def __repr_args__(self) -> list[tuple[str, str]]:
        return [("job", self.job), ("id", self.id)]  # the rest may hold secrets in the clear

    @classmethod
    def parse(cls, body: str) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            raise UnreadableMessage(f"Not a job message: {explain(error)}") from None

    def dump(self) -> str:
        # ASCII holds no character that SQS forbids, and its length is its size in bytes.
        return self.model_dump_json(exclude_defaults=True, ensure_ascii=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def progress(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PROGRESS}

    def with_fresh_tries(self) -> Self:
        """The same job with all its tries ahead of it. It keeps its checkpoint."""
        return self.replace(**dict.fromkeys(_PROGRESS[1:], 0), failure=None)


_PROGRESS = (
    "checkpoint",
    "due_at",
    "failures",
    "releases",
    "first_run_at",
    "unknown_since",
    "redrives",
)


def explain(error: ValidationError) -> str:
    """What is wrong with which fields. It goes into logs, so it quotes nothing of their values."""
    return "; ".join(map(_problem, error.errors(include_input=False, include_url=False)[:5]))


def _problem(problem: ErrorDetails) -> str:
    # Below a field, a step of the path may be a dict's key. That of a missing field cannot be.
    path, text = problem["loc"], problem["msg"]
    shown = (0, len(path) - 1) if problem["type"] == "missing" else (0,)
    steps = [str(step) if place in shown else "*" for place, step in enumerate(path)]
    if problem["type"] == "union_tag_invalid":
        text = f"Its tag should be one of {problem['ctx']['expected_tags']}"
    return f"{'.'.join(steps)}: {text}".removeprefix(": ")
