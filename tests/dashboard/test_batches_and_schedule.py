from datetime import UTC, datetime
from uuid import uuid4

from sqsjobs import batch, schedule
from sqsjobs._util import clock
from tests.support.app import Eager, Scripted


def test_batches_show_their_progress_and_lead_to_their_failures(stored_site, visitor):
    assert "No batches" in visitor.see("/batches")
    members = [Scripted(), Scripted(), Scripted(runs=["raise"]), Scripted(runs=["release 600"])]
    running = batch(members, name="import", allow_failures=True).dispatch()
    finished = batch([Scripted()]).dispatch()
    loading = batch([Scripted()], name="stream").open()
    Scripted(runs=["raise"]).dispatch()
    assert stored_site.work("--max-jobs", 7).wait() == 0
    text = visitor.see("/batches")
    assert f"import {running.id} running 75% 4 2 1 0" in text
    assert f"Unnamed {finished.id} finished 100% 1 1 0 0" in text
    assert f"stream {loading.id} open loading 1 1 0 0" in text
    assert len(visitor.forms("cancel")) == 2 and f"/failed?batch={running.id}" in visitor.html

    assert "1 job of 2." in visitor.submit(f"/failed/scan?batch={running.id}")
    text = visitor.see("/batches", id=f" {running.id.upper()}")
    assert running.id in text and finished.id not in text
    assert "already finished" in visitor.submit(f"/batches/cancel?id={finished.id}")
    for id, problem in [(uuid4(), "There is no batch"), ("x", "is not a batch's id")]:
        assert problem in visitor.see("/batches", id=str(id))
        assert problem in visitor.submit(f"/batches/cancel?id={id}") and visitor.status == 404


def test_batches_need_the_store(visitor):
    text = visitor.see("/batches")
    assert "needs the store" in text and "No batches" not in text


def test_the_schedule_lists_the_next_one_first_and_no_payload(visitor, monkeypatch):
    monkeypatch.setattr("sqsjobs.scheduler.table._entries", {})
    assert "Nothing is scheduled" in visitor.see("/schedule")
    clock.offset = datetime(2027, 7, 1, 12, 1, tzinfo=UTC).timestamp() - clock.now()
    schedule(Scripted(key="hunter2"), "0 3 * * *", tz="Europe/Paris")
    schedule(Eager(), "*/15 * * * *")
    assert (
        "Eager */15 * * * * UTC Thu 2027-07-01 12:15 in 14m "
        "tests.support.app.Scripted 0 3 * * * Europe/Paris Fri 2027-07-02 03:00 in 13h"
    ) in visitor.see("/schedule")
    assert "hunter2" not in visitor.html
