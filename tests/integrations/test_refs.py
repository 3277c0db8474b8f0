"""`Ref[Model]`."""

import json
import re
import subprocess
import sys
from datetime import date

import pytest
import sqlalchemy as sa
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.functional import SimpleLazyObject
from pydantic import BaseModel, ValidationError
from sqlalchemy.orm import sessionmaker

from sqsjobs import Job, Ref
from sqsjobs.errors import ConfigurationError, DefinitionError, ModelMissing, PayloadError
from tests.backends.servers import sql
from tests.integrations import mapped
from tests.integrations.helpers import on_both
from tests.integrations.library.jobs import Read
from tests.integrations.library.models import Book, Card, Loan, Novel
from tests.integrations.mapped import Airing, Publish, Show
from tests.support import ledger


def test_only_the_key_travels_and_the_row_is_reloaded(orm, url, site):
    with orm.atomic():
        orm.job_for_new_row("as it was").dispatch()
    assert list(site.sqs.bodies()[0]["data"].values()) == [1]
    sql(url, f"UPDATE {orm.table} SET title = 'as it is'")
    orm.site().run("work", "--once")
    assert len(site.notes(key="as it is")) == 1


@pytest.mark.parametrize("dropped", [False, True])
def test_a_missing_row_fails_the_job_at_once_or_drops_it(orm, url, jobs, monkeypatch, dropped):
    with orm.atomic():
        (job := orm.job_for_new_row("gone")).dispatch()
    monkeypatch.setattr(type(job), "tries", 5)
    monkeypatch.setattr(type(job), "delete_when_missing_models", dropped)
    sql(url, f"DELETE FROM {orm.table}")
    jobs.drain(raise_failures=False)
    jobs.advance(3600)
    jobs.drain(raise_failures=False)
    failures = [(type(each.error), each.attempts) for each in jobs.failures]
    assert failures == [(ModelMissing, 1)] * (not dropped)
    assert ledger.read() == []


def test_an_inner_jobs_missing_row_is_an_ordinary_error_to_the_outer_job(django_db, jobs):
    class Outer(Job):
        delete_when_missing_models = True

        def handle(self):
            inner = Read(book=Book.objects.create())
            Book.objects.all().delete()
            inner.dispatch_sync()

    Outer().dispatch()
    with pytest.raises(ModelMissing):
        jobs.drain()


@pytest.mark.parametrize("key", ["abc", None, True, [1], {"database": "nowhere", "key": 1}])
def test_a_value_that_is_not_a_key_fails_validation(orm, key):
    with orm.atomic():
        cls = type(orm.job_for_new_row("first"))
    with pytest.raises(ValidationError, match="no key of a"):
        cls.model_validate_json(json.dumps(dict.fromkeys(cls.model_fields, key)))


def test_a_key_can_be_typed_on_the_command_line(orm):
    with orm.atomic():
        job = orm.job_for_new_row("typed")
    name, [field], site = type(job).__name__, type(job).model_fields, orm.site()
    site.run("dispatch", name, f'{{"{field}": 1}}', "--sync")
    assert len(site.notes(key="typed")) == 1
    assert "does not exist" in site.run("dispatch", name, f'{{"{field}": 2}}', check=False).stderr


class Shelf(BaseModel):
    card: Ref[Card]


@on_both
def test_django_rows_in_every_position_and_a_list_in_few_queries(django_db, jobs):
    seen = []

    class Sort(Job):
        books: list[Ref[Book]]
        best: Ref[Book] | None = None
        worst: Ref[Book] | None = None
        shelves: dict[str, Shelf]
        loans: tuple[Ref[Loan], ...]
        cover: bytes

        def handle(self):
            seen.append(self)

    books = Book.objects.bulk_create(Book() for _ in range(600))[::-1]
    job = Sort(
        books=[*books, Book.objects.first()],
        best=SimpleLazyObject(Book.objects.first),  # request.user is lazy like this.
        shelves={"top": Shelf(card=Card.objects.create())},
        loans=(Loan.objects.create(book=books[0], day=date(2027, 1, 31)),),
        cover=b"\xff",
    )
    with CaptureQueriesContext(connection) as queries:
        job.dispatch()
        assert len(queries) == 0
        jobs.drain()
        assert len(queries) == 3 + 1 + 1
    assert seen == jobs.dispatched() == [job]


@on_both
def test_mapped_rows_in_every_position_and_a_list_in_few_queries(engine, Session, jobs):
    seen, queries = [], []

    class Plan(Job):
        shows: list[Ref[Show]]
        best: Ref[Show] | None = None
        airing: Ref[Airing] | None = None

        def handle(self):
            seen.extend([[show.id for show in self.shows], self.best, self.airing.day])

    with Session() as session:
        shows, airing = [Show(id=n) for n in range(600, 0, -1)], Airing(day=date(2027, 1, 31))
        session.add_all([*shows, airing])
        session.commit()
        sa.event.listen(engine, "before_cursor_execute", lambda *what: queries.append(what[2]))
        (job := Plan(shows=shows, airing=airing)).dispatch()
        assert jobs.dispatched() == [job]
    jobs.drain()
    assert seen == [list(range(600, 0, -1)), None, date(2027, 1, 31)]
    assert len(queries) == 3 + 1
    assert engine.pool.checkedout() == 0


def test_a_row_of_another_django_database_comes_back_from_there(django_db, jobs):
    call_command("migrate", run_syncdb=True, verbosity=0, database="other")
    Book.objects.create(id=1, title="here")
    Read(book=Book.objects.using("other").create(id=1, title="there")).dispatch()
    jobs.drain()
    assert [each.key for each in ledger.read()] == ["there"]


def test_a_row_that_could_not_be_loaded_again_is_refused(django_db, jobs):
    class Either(Job):
        item: Ref[Book] | Ref[Novel] | Ref[Card]

        def handle(self): ...

    Book.objects.create()
    for job, text in [
        (Read(book=Book(id=1)), "Save it first"),
        (Publish(show=Show(id=1)), "flush first"),
        (Read(book=Novel.objects.create()), "Novel would come back as a Book"),
        (Either(item=Card.objects.create()), "item could come back as a Book"),
    ]:
        with pytest.raises(PayloadError, match=text):
            job.dispatch()
    with pytest.raises(ValidationError, match="Give it a Book, not int"):
        Read(book=1)
    with pytest.raises(DefinitionError, match="neither"):
        type("Wrong", (Job,), {"__annotations__": {"n": Ref[int]}})(n=1)


def test_a_sync_run_sees_its_callers_uncommitted_row(Session):
    with Session() as session:
        session.add(show := Show(title="new"))
        session.flush()
        Publish(show=show).dispatch_sync()
    assert len(ledger.read("published", "new")) == 1


def test_with_several_databases_the_models_argument_chooses_one(engine, empty, watch_in_test, jobs):
    with sessionmaker(engine).begin() as session:
        session.add(show := Show(title="right"))
        session.flush()
        job = Publish(show=show)

    def run():
        job.dispatch()
        jobs.drain()

    with pytest.raises(ConfigurationError, match=r"watch\(Session\)"):
        run()
    elsewhere = watch_in_test(mapped.sync_engine(empty("sqlite")))
    watch_in_test(engine)
    with pytest.raises(ConfigurationError, match="models=Base"):
        run()
    watch_in_test(elsewhere, models=Airing)
    run()
    assert len(ledger.read("published", "right")) == 1


TYPED = """
from sqlalchemy.orm import DeclarativeBase, Mapped
from sqsjobs import Job, Ref

class Base(DeclarativeBase): ...
class Show(Base):
    title: Mapped[str]

class Publish(Job):
    show: Ref[Show]
    others: list[Ref[Show]] = []
    pilot: Ref[Show] | None = None

    def handle(self) -> None:
        print(self.show.title.upper(), self.others[0].title)
        print(self.show.titel)  # wrong
        print(self.pilot.title)  # wrong

Publish(show=Show())
Publish(show=7)  # wrong
"""


def test_a_type_checker_sees_the_model(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "pyright", "--pythonpath", sys.executable, "typed.py"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    found = set(map(int, re.findall(r"typed.py:(\d+):\d+ - error", said)))
    assert found == {n for n, line in enumerate(TYPED.split("\n"), 1) if "# wrong" in line}, said


def test_a_running_job_holds_no_connection_for_its_rows(Session, engine, jobs):
    seen = []

    class Slow(Job):
        first: Ref[Show]
        second: Ref[Show]

        def handle(self):
            seen.append((self.first.title, self.second.title, engine.pool.checkedout()))
            self.first.title = "never committed"
            Slow.model_validate_json('{"first": 3, "second": 3}')  # This uses the same session.

    with Session.begin() as session:
        session.add_all(shows := [Show(id=id, title=str(id)) for id in (1, 2, 3)])
        session.flush()
        Slow(first=shows[0], second=shows[1]).dispatch()
    jobs.drain()
    assert seen == [("1", "2", 0)]
    with Session() as session:
        assert session.get(Show, 1).title == "1"
