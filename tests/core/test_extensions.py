"""How an extension takes part in a job's life."""

from contextlib import nullcontext

import pytest

from sqsjobs import Job, events, on
from sqsjobs.core import extensions
from sqsjobs.core.execute.control_flow import Cancel, SkipRun
from sqsjobs.errors import StoreUnavailable

happened = []


class Export(Job):
    def handle(self):
        happened.append("handle")

    def failed(self, error):
        happened.append("failed")


class Recording(extensions.Extension):
    def __init__(self):
        self.raises_before_run = None
        self.raises_after_run = []

    def around_run(self, delivery):
        if self.raises_before_run:
            raise self.raises_before_run
        return nullcontext()

    def on_outcome(self, delivery, outcome):
        happened.append(f"on_outcome({type(outcome).__name__})")
        if self.raises_after_run:
            raise self.raises_after_run.pop()


@pytest.fixture
def extension(monkeypatch):
    happened.clear()
    monkeypatch.setattr(extensions, "_registered", dict(extensions._registered))
    monkeypatch.setattr(events, "_listeners", list(events._listeners))
    on(events.JobSettled)(lambda event: happened.append(type(event).__name__))
    recording = Recording()
    extensions.register("recording", lambda: recording, lambda options: True)
    return recording


@pytest.mark.parametrize(
    ("raised", "outcome"), [(Cancel(), "Cancelled"), (SkipRun("duplicate"), "Skipped")]
)
def test_a_job_that_is_kept_from_running_is_neither_done_nor_failed(
    jobs, extension, raised, outcome
):
    extension.raises_before_run = raised
    Export().dispatch()
    jobs.drain()
    assert happened == [f"on_outcome({outcome})", f"Job{outcome}"]


def test_a_follow_up_that_meets_an_outage_is_all_that_is_repeated(jobs, extension):
    extension.raises_after_run = [StoreUnavailable("down")] * 2
    Export().dispatch()
    for _ in range(4):
        jobs.drain()
        jobs.advance(60)
    assert happened == ["handle", "on_outcome(Done)", "JobDone", *["on_outcome(Done)"] * 2]
