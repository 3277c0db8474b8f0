"""A worker's counts in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate

from sqsjobs.telemetry.metrics import BOUNDS, RunCounts, Times

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def render(tally: RunCounts, *, running: int, slots: int) -> str:
    labelled = {
        f'queue="{queue.translate(_ESCAPES)}",job_name="{job.translate(_ESCAPES)}"': series
        for (queue, job), series in tally.items()
    }
    lines = [
        *_heading("running", "gauge", "Jobs that are running now."),
        f"sqsjobs_running {running}",
        *_heading("slots", "gauge", "Jobs that can run at once."),
        f"sqsjobs_slots {slots}",
        *_heading("runs_total", "counter", "Runs, by how they ended."),
        *(
            f'sqsjobs_runs_total{{{labels},outcome="{outcome}"}} {count}'
            for labels, series in labelled.items()
            for outcome, count in series.outcomes.items()
        ),
        *_heading("run_seconds", "histogram", "How long runs took."),
        *_histograms("run_seconds", {labels: one.ran for labels, one in labelled.items()}),
        *_heading("wait_seconds", "histogram", "From when a job was due until its run began."),
        *_histograms("wait_seconds", {labels: one.waited for labels, one in labelled.items()}),
    ]
    return "\n".join(lines) + "\n"


def _heading(name: str, kind: str, help: str) -> list[str]:
    return [f"# HELP sqsjobs_{name} {help}", f"# TYPE sqsjobs_{name} {kind}"]


def _histograms(name: str, labelled: dict[str, Times]) -> Iterator[str]:
    for labels, times in labelled.items():
        for bound, count in zip((*BOUNDS, "+Inf"), accumulate(times.buckets), strict=True):
            yield f'sqsjobs_{name}_bucket{{{labels},le="{bound}"}} {count}'
        yield f"sqsjobs_{name}_sum{{{labels}}} {times.total}"
        yield f"sqsjobs_{name}_count{{{labels}}} {sum(times.buckets)}"
