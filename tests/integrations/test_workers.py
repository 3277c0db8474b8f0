"""The app's own database connections, in real workers and on Lambda."""

import subprocess
import sys

import pytest

from tests.backends.servers import drop_connections, sql
from tests.integrations import mapped
from tests.integrations.helpers import on_postgres
from tests.integrations.library import jobs as library


def start(site, runtime):
    return site.function().keep_polling() if runtime == "lambda" else site.work(*runtime.split())


@on_postgres
@pytest.mark.parametrize("runtime", ["", "--concurrency 3", "lambda"])
def test_with_django_a_dropped_connection_costs_no_job_its_only_try(django_site, url, runtime):
    site, kinds = django_site, [library.Query, library.AsyncQuery]
    start(site, runtime)
    for kind in kinds * 4:
        kind().dispatch()
    before = {each.backend for each in site.noted("queried", 8)}
    assert runtime != "" or len(before) == 2  # Both kinds of job reuse their connection.
    assert drop_connections(url) >= len(before)
    for kind in kinds * 5:
        kind().dispatch()
    assert not before & {each.backend for each in site.noted("queried", 18)[8:]}
    assert site.failures() == []


@on_postgres
@pytest.mark.parametrize(
    ("cls", "runtime"), [(mapped.Publish, "lambda"), (mapped.AsyncPublish, "")]
)
def test_with_sqlalchemy_a_dropped_connection_costs_no_job_its_only_try(
    mapped_site, Session, url, cls, runtime
):
    site = mapped_site
    site.set(TEST_ASYNC="yes" * (cls is mapped.AsyncPublish))
    with Session.begin() as session:
        session.add(show := mapped.Show())
        session.flush()
        job = cls(show=show)
    start(site, runtime)
    for title in ("!", "!!", "!!!"):
        job.dispatch()
        site.until(lambda title=title: sql(url, "SELECT title FROM shows") == [(title,)])
        site.drained()
        assert drop_connections(url)
    assert site.failures() == []


@on_postgres
def test_a_lambda_runner_does_not_share_the_connection_that_the_import_opened(django_site, url):
    function = django_site.function()
    function.invoke({"Records": []})
    opened = sql(url, "SELECT pid FROM pg_stat_activity")
    library.Query().dispatch()
    function.poll()
    assert (django_site.notes("queried")[0].backend,) not in opened


def test_a_transaction_left_open_by_one_job_does_not_hold_the_next_jobs_dispatch(django_site, url):
    library.Careless().dispatch()
    library.Write(title="kept").dispatch()
    django_site.work()
    django_site.noted("read", key="kept")
    assert sql(url, "SELECT title FROM library_book") == [("kept",)]


def test_a_timeout_stops_an_async_job_that_is_stuck_in_the_orms_thread(django_site):
    library.StuckInThread().dispatch()
    worker = django_site.work()
    [stuck] = django_site.noted("stuck")
    assert django_site.until(django_site.failures)[0]["type"] == "JobTimeout"
    assert stuck.pid not in [child.pid for child in worker.children()]


def test_no_integration_is_imported_unless_it_is_used(site):
    script = """
import sys
from sqsjobs import Ref
from tests.support.app import Scripted
Scripted().dispatch()
Scripted().dispatch_sync()
print({"django", "sqlalchemy", "redis", "asgiref"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
