"""An import through duplicate deliveries, a killed loader, two killed workers and a deploy."""

import os
import time
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support import python
from tests.workloads.conftest import FULL, TIMEOUT_S, open_example, skip_leases

ROWS = 100_000 if FULL else 1200
BAD = ROWS // 50
LINES = ["sku,category,text\r\n"]
LINES += [f"{n},{'tools' if n % 50 else 'toys'},{'x' * 100}\r\n" for n in range(ROWS)]


def deploy(site):
    """The row's job gets a new name and a new field, while the old messages are queued."""
    jobs = site.folder / "catalog/jobs.py"
    added = '    origin: str = "csv"\n    former_names = ("catalog.jobs.ImportRow",)\n'
    code = jobs.read_text().replace("ImportRow", "ImportProduct")
    jobs.write_text(code.replace("    line: int\n", f"    line: int\n{added}"))


@pytest.mark.timeout(TIMEOUT_S * 2)
def test_the_totals_are_exact_whatever_happens(site, serve, empty):
    open_example(site, "importer")
    url = empty("postgres")
    server, database = urlsplit(url), site.enter_context(psycopg.connect(url, autocommit=True))
    site.set(PGHOST=server.hostname, PGPORT=server.port, PGUSER=server.username)
    site.set(PGDATABASE=server.path[1:], SQSJOBS_STORE=empty("redis"))
    site.set(SQSJOBS_APP="", DJANGO_SETTINGS_MODULE="settings")
    site.provision("loads")
    python.run("manage.py", "migrate", "-v0")
    database.execute("INSERT INTO catalog_category VALUES ('tools')")
    web = serve("manage.py", "runserver", "--noreload")

    def upload(name):
        return web.post("/customers/acme/imports", files={"file": (name, "".join(LINES))})

    page, seen = f"/imports/{upload('rows.csv').json()['import']}", []
    assert upload("again.csv").status_code == 409

    def watch(condition):
        def look():
            time.sleep(0.5 if FULL else 0.1)  # as a page would poll
            if (reply := web.get(page)).is_success:
                seen.append(reply.json())
                return condition(seen[-1])

        site.until(look, TIMEOUT_S)
        return seen[-1]

    def work():
        return site.work("--concurrency", 4)

    # The first loader reads from a pipe that stalls, so it is surely killed part-way.
    site.sqs.configure(duplicate_rate=0.05)
    began, file = time.time(), site.folder / "uploads/rows.csv"
    whole = file.rename("whole.csv")
    os.mkfifo(file)
    loader, read = site.work("--queue", "loads"), max(1100, ROWS // 2)
    with file.open("w", newline="") as pipe:
        pipe.writelines(LINES[:read])
        pipe.flush()
        assert watch(lambda now: now["total"] >= read - 1099)["progress"] == 0
        whole.replace(file)
        loader.kill()
    skip_leases(site)
    site.work("--queue", "loads", "--stop-when-empty")
    watch(lambda now: now["total"] == ROWS)

    first, second = work(), work()
    for worker, share in (first, 0.1), (second, 0.5):
        watch(lambda now, share=share: now["done"] >= ROWS * share)
        worker.kill()
    skip_leases(site)
    deploy(site)
    deployed = [work(), work()]
    end = watch(lambda now: now["report"])
    site.drained("default", "loads", timeout=TIMEOUT_S)
    print(f"\n{ROWS} rows in {time.time() - began:.0f}s;", site.sqs.stats()["counts"])

    def products():
        return database.execute("SELECT count(*) FROM catalog_product").fetchone()[0]

    assert (end["total"], end["done"], end["failed"]) == (ROWS, ROWS - BAD, BAD)
    assert end["report"] == f"{ROWS - BAD} imported, {BAD} failed" and products() == ROWS - BAD
    assert any("catalog.jobs.Import" in worker.output for worker in deployed)

    database.execute("INSERT INTO catalog_category VALUES ('toys')")
    site.run("batch", "retry", end["batch"])
    end = watch(lambda now: now["done"] == ROWS)
    site.drained(timeout=TIMEOUT_S)
    assert (end["total"], end["failed"], products()) == (ROWS, 0, ROWS)
    for count in "progress", "done":
        assert [now[count] for now in seen] == sorted(now[count] for now in seen)
    lines = [line for worker in site.workers for line in worker.lines]
    assert len({line["id"] for line in lines if line.get("job") == "catalog.jobs.Report"}) == 1
