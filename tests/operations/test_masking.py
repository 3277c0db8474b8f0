"""Secrets are found by their values, however the annotations are written."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import Annotated, NamedTuple

import pytest
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, create_model
from pydantic.functional_validators import AfterValidator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from typing_extensions import TypeAliasType, TypedDict

from sqsjobs import Job, Ref, failed
from sqsjobs.core.definition import registry
from sqsjobs.core.message.envelope import UNREADABLE
from sqsjobs.failed.masking import MASK, masked
from sqsjobs.testing import fake


@dataclass
class InDataclass:
    password: SecretStr


class InTypedDict(TypedDict):
    password: SecretStr


class InNamedTuple(NamedTuple):
    password: SecretStr


class Address(BaseModel):
    city: str
    since: date


class Opaque:
    def __init__(self, text):
        self.password = SecretStr(text)


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_classes", {})


def job_with(annotation):
    class Failing(Job):
        note: str = "plain"

        def handle(self):
            raise ValueError

    return create_model("Login", __base__=Failing, __module__="shop", value=(annotation, ...))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (InDataclass, {"password": "hunter2"}),
        (InTypedDict, {"password": "hunter2"}),
        (InNamedTuple, ["hunter2"]),
        (TypeAliasType("Token", SecretStr), "hunter2"),
        (dict[str, list[SecretBytes | None]], {"a": [None, "hunter2"]}),
        (frozenset[SecretStr], ["hunter2"]),
        (Secret[int], 2),
        (Ref[Account] | SecretStr, SecretStr("hunter2")),
    ],
)
def test_a_field_that_holds_a_secret_is_masked_and_its_neighbour_is_not(annotation, value):
    with fake() as jobs:
        job_with(annotation)(value=value).dispatch()
        jobs.drain(raise_failures=False)
        assert failed.find()[0].masked_data() == {"note": "plain", "value": MASK}


def test_an_object_that_cannot_be_examined_is_masked():
    job_with(Annotated[str, AfterValidator(Opaque)])
    assert masked("shop.Login", {"note": "a", "value": "hunter2"}) == {"note": "a", "value": MASK}


@pytest.mark.parametrize("name", ["shop.Login", "shop.Gone", UNREADABLE])
def test_everything_is_masked_if_the_job_cannot_be_built(name):
    job_with(int)
    assert masked(name, {"note": "a", "value": "hunter2"}) == {"note": MASK, "value": MASK}


def test_what_a_nested_model_no_longer_has_is_not_shown():
    job_with(Address)
    address = {"city": "Oslo", "since": "2027-01-31"}
    assert masked("shop.Login", {"value": address | {"password": "hunter2"}}) == {"value": address}


def test_a_ref_is_shown_as_its_key_without_a_database():
    job_with(list[Ref[Account]])
    assert masked("shop.Login", {"note": "a", "value": [7]}) == {"note": "a", "value": [7]}
