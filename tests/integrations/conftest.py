from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import django
import pytest
import sqlalchemy as sa
from django.conf import settings
from django.core.management import call_command
from django.db import connections, transaction
from sqlalchemy.orm import sessionmaker

from sqsjobs.contrib.sqlalchemy import unwatch, watch
from sqsjobs.core.definition import registry
from tests.backends.servers import empty, started  # noqa: F401
from tests.integrations import mapped
from tests.integrations.library import settings as library

settings.configure(**{name: value for name, value in vars(library).items() if name.isupper()})
django.setup()


def unregister():
    ours = [name for name in registry._classes if name.startswith("tests.integrations.")]
    return {name: registry._classes.pop(name) for name in ours}


for module in ("library.jobs", "library.tasks", "once"):
    import_module(f"tests.integrations.{module}")
JOBS = unregister()


@pytest.fixture(autouse=True)
def registered(fresh_state):
    """Register these apps' jobs only during a test, so other folders never see their queues."""
    registry._classes.update(JOBS)
    yield
    unregister()


@pytest.fixture
def url(request):
    """An empty database: SQLite, unless the test is marked `on_postgres` or `on_both`."""
    return request.getfixturevalue("empty")(getattr(request, "param", "sqlite"))


@pytest.fixture
def django_db(url, monkeypatch):
    def disconnect():
        for connection in connections.all(initialized_only=True):
            connection.close()
            del connections[connection.alias]

    disconnect()
    # Each test has a new database under the same name, `other.db`.
    monkeypatch.setattr("sqsjobs.contrib.django.outbox._known_to_have_table", set())
    for name, value in library.database(url).items():
        monkeypatch.setitem(connections.settings["default"], name, value)
    call_command("migrate", run_syncdb=True, verbosity=0)
    yield url
    disconnect()


@pytest.fixture
def engine(url):
    engine = mapped.sync_engine(url)
    mapped.Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def watch_in_test(request):
    """A `watch` that is undone when the test ends."""

    def watch_for_now(target, **options):
        request.addfinalizer(partial(unwatch, target))
        return watch(target, **options)

    return watch_for_now


@pytest.fixture
def Session(engine, watch_in_test):
    return watch_in_test(sessionmaker(engine))


@pytest.fixture
def django_site(site, django_db):
    site.set(TEST_DATABASE=django_db, DJANGO_SETTINGS_MODULE=library.__name__)
    return site


@pytest.fixture
def mapped_site(site, url, Session):
    site.set(TEST_DATABASE=url, SQSJOBS_APP=f"tests.support.app,{mapped.__name__}")
    return site


@pytest.fixture(params=["django", "sqlalchemy"])
def orm(request, url):
    """Django or SQLAlchemy, behind the same names. A nested `atomic()` is a savepoint."""
    if request.param == "django":
        from tests.integrations.library.jobs import Read
        from tests.integrations.library.models import Book

        request.getfixturevalue("django_db")
        return SimpleNamespace(
            name="django",
            atomic=transaction.atomic,
            site=partial(request.getfixturevalue, "django_site"),
            job_for_new_row=lambda title: Read(book=Book.objects.create(title=title)),
            table="library_book",
        )
    session = request.getfixturevalue("Session")()
    request.addfinalizer(session.close)

    @contextmanager
    def atomic():
        with session.begin_nested() if session.in_transaction() else session.begin():
            # sqlite3 begins a transaction only at the first write.
            session.execute(sa.delete(mapped.Airing))
            yield

    def job_for_new_row(title):
        session.add(show := mapped.Show(title=title))
        session.flush()
        return mapped.Publish(show=show)

    return SimpleNamespace(
        name="sqlalchemy",
        atomic=atomic,
        site=partial(request.getfixturevalue, "mapped_site"),
        job_for_new_row=job_for_new_row,
        table="shows",
    )
