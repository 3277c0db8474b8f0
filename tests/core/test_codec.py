"""Promise 5: what was dispatched is what runs, or dispatch refuses and names the field."""

import math
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    Json,
    PrivateAttr,
    Secret,
    SecretBytes,
    SecretStr,
    StrictBytes,
    computed_field,
    create_model,
)

from sqsjobs import Job
from sqsjobs.core.message import codec
from sqsjobs.errors import PayloadError

seen = []


class Probe(Job):
    tries = 2
    backoff = 0

    def handle(self):
        seen.append(self)
        if self.attempts == 1:
            raise ValueError("once more")


class Colour(Enum):
    RED = "red"


class Animal(BaseModel):
    kind: Literal["animal"] = "animal"


class Dog(Animal):
    kind: Literal["dog"] = "dog"
    tricks: int = 1


class Puppy(Animal):
    weeks: int = 1


class Inner(BaseModel):
    token: SecretStr
    blob: bytes
    ratio: float | None
    user_id: int = Field(alias="userId")


@dataclass
class Point:
    x: float


def probe(kind, value, default=...):
    seen.clear()
    cls = create_model("Case", __base__=Probe, __module__=__name__, value=(kind, default))
    return cls.model_validate({"value": value}, by_name=True)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


UUID_1 = UUID(int=1)
SAME = {
    "secret": (SecretStr, "hunter2"),
    "secret bytes": (SecretBytes, b"\xff\x00"),
    "generic secret": (Secret[date], date(2027, 1, 2)),
    "secrets in a list": (list[SecretStr], ["a", "b"]),
    "secret beside a URL": (tuple[SecretStr, HttpUrl], ("a", "https://example.com/x")),
    "bytes": (bytes, b"\xff\xfe"),
    "text bytes": (bytes, b"plain"),
    "strict bytes": (StrictBytes, b"\xff"),
    "bytes under Any": (Any, b"plain"),
    "infinity": (float, math.inf),
    "optional infinity": (float | None, -math.inf),
    "infinity under Any": (dict[str, Any], {"limit": math.inf}),
    "infinity in a dataclass": (Point, Point(math.inf)),
    "all of them nested": (Inner, Inner(token="t", blob=b"\x80", ratio=math.inf, userId=7)),
    "int keys": (dict[int, str], {1: "a"}),
    "set": (set[int], {3, 1, 2}),
    "decimal": (Decimal, Decimal("0.10")),
    "huge int": (int, 10**30),
    "enum": (Colour, Colour.RED),
    "uuid": (UUID, UUID_1),
    "path": (Path, Path("a/b")),
    "timedelta": (timedelta, timedelta(days=3, microseconds=1)),
    "Json": (Json[list[int]], "[1, 2]"),
    "characters that SQS forbids": (str, "\uffff\x00😀"),
    "discriminated union": (Annotated[Animal | Dog, Field(discriminator="kind")], Dog(tricks=3)),
    "deep": (Any, nested(60)),
}
REFUSED = {
    "subclass": (Animal, Puppy(), "value is sent as Puppy and would come back as Animal"),
    "datetime under Any": (Any, datetime(2027, 1, 1), "value is sent as datetime"),
    "tuple under Any": (list[Any], [1, (2,)], "value.1 is sent as tuple"),
    "uuid in a dict": (dict[str, Any], {"id": UUID_1}, "value.id is sent as UUID"),
    "secret under Any": (Any, SecretStr("hunter2"), "value is sent as SecretStr"),
    "object": (Any, object(), "value is sent as object"),
    "untyped int keys": (dict, {1: "a"}, "value would come back with other keys"),
    "our own tag": (Any, {"$bytes": "AA=="}, "value is sent as dict"),
    "lone surrogate": (Any, "\ud800", "value holds text that is not valid Unicode"),
    "validator": (
        Annotated[int, AfterValidator(lambda cents: cents * 100)],
        5,
        "value would come back with another value",
    ),
    "too deep": (Any, nested(400), "value is nested more than 64 deep"),
    "generator": (Any, (n for n in range(3)), "value is"),
}


@pytest.mark.parametrize("name", SAME)
def test_it_comes_back_the_same_through_a_retry(name, jobs):
    job = probe(*SAME[name])
    job.dispatch()
    jobs.drain()
    assert [(type(each.value), each.value) for each in seen] == [(type(job.value), job.value)] * 2


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_by_name(name, jobs):
    kind, value, words = REFUSED[name]
    with pytest.raises(PayloadError) as error:
        probe(kind, value).dispatch()
    assert words in str(error.value) and "hunter2" not in str(error.value)
    jobs.assert_not_dispatched()


def test_nan_and_a_repeated_hour_raise_no_false_alarm(jobs):
    moment = datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))
    probe(tuple[float, datetime], (math.nan, moment)).dispatch()
    [job] = jobs.dispatched()
    assert math.isnan(job.value[0]) and job.value[1].timestamp() == moment.timestamp()


def test_aliases_computed_fields_private_attributes_and_loose_defaults(jobs):
    class Order(Probe):
        order_id: int = Field(0, alias="orderId")
        price: float = 0
        _client = PrivateAttr(default_factory=object)

        @computed_field
        def twice(self) -> int:
            return 2 * self.order_id

    Order(orderId=42).dispatch()
    assert jobs.dispatched(Order)[0].order_id == 42


def test_an_excluded_field_is_refused_unless_it_holds_its_default(jobs):
    probe(int, 0, Field(0, exclude=True)).dispatch()
    with pytest.raises(PayloadError, match="value would come back with another value"):
        probe(int, 5, Field(0, exclude=True)).dispatch()


def test_a_value_spoilt_after_construction_is_refused_without_being_shown(jobs):
    job = probe(int, 1)
    job.value = "hunter2"
    with pytest.raises(PayloadError, match="value: Input should be a valid integer") as error:
        job.dispatch()
    assert "hunter2" not in str(error.value)


class Patch(BaseModel):
    kind: Literal["patch"] = "patch"
    name: str | None = None
    active: bool = True


def test_a_nested_model_remembers_which_fields_were_given(jobs):
    patches = {"a": [Patch(name=None), Patch(active=False, kind="patch")]}
    probe(dict[str, list[Patch]], patches).dispatch()
    [dispatched] = jobs.dispatched()
    jobs.drain()
    for job in (dispatched, *seen):
        given = [patch.model_dump(exclude_unset=True) for patch in job.value["a"]]
        assert given == [{"name": None}, {"active": False, "kind": "patch"}]
    assert len(seen) == 2


@pytest.mark.parametrize("note", [7, {"value": 7}, {"value": [[]]}, {"gone": ["name"]}])
def test_a_damaged_note_of_unset_fields_is_ignored(note):
    assert codec.decode(type(probe(Patch, Patch())), {"value": {}, "$unset": note}).value == Patch()


class Other(BaseModel):
    kind: Literal["other"]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (dict[str, int], {}, {"hunter2": "many"}),
        (Annotated[Patch | Other, Field(discriminator="kind")], Patch(), {"kind": "hunter2"}),
    ],
)
def test_why_a_payload_does_not_fit_is_told_without_its_keys_and_tags(kind, good, bad):
    with pytest.raises(PayloadError, match=r"^value") as error:
        codec.decode(type(probe(kind, good)), {"value": bad})
    assert "hunter2" not in str(error.value)
