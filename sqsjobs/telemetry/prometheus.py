"""A worker's counts in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate

from sqsjobs.telemetry.metrics import BUCKET_BOUNDS, Histogram, RunCounts

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def render(counts: RunCounts, *, running: int, slots: int) -> str:
    """Return the body of `/metrics`.

    Args:
        counts: The worker's runs since it started.
        running: How many jobs are running now.
        slots: How many jobs can run at once.
    """
    by_labels = {_labels(queue, job): series for (queue, job), series in counts.items()}
    run_times = {labels: series.ran for labels, series in by_labels.items()}
    wait_times = {labels: series.waited for labels, series in by_labels.items()}
    lines = [
        *_heading("running", "gauge", "Jobs that are running now."),
        f"sqsjobs_running {running}",
        *_heading("slots", "gauge", "Jobs that can run at once."),
        f"sqsjobs_slots {slots}",
        *_heading("runs_total", "counter", "Runs, by how they ended."),
        *(
            f'sqsjobs_runs_total{{{labels},outcome="{outcome}"}} {count}'
            for labels, series in by_labels.items()
            for outcome, count in series.outcomes.items()
        ),
        *_heading("run_seconds", "histogram", "How long runs took."),
        *_histograms("run_seconds", run_times),
        *_heading("wait_seconds", "histogram", "From when a job was due until its run began."),
        *_histograms("wait_seconds", wait_times),
    ]
    return "\n".join(lines) + "\n"


def _labels(queue: str, job: str) -> str:
    return f'queue="{queue.translate(_LABEL_ESCAPES)}",job_name="{job.translate(_LABEL_ESCAPES)}"'


def _heading(name: str, kind: str, description: str) -> list[str]:
    return [f"# HELP sqsjobs_{name} {description}", f"# TYPE sqsjobs_{name} {kind}"]


def _histograms(name: str, by_labels: dict[str, Histogram]) -> Iterator[str]:
    bounds = (*BUCKET_BOUNDS, "+Inf")
    for labels, histogram in by_labels.items():
        for bound, count in zip(bounds, accumulate(histogram.buckets), strict=True):
            yield f'sqsjobs_{name}_bucket{{{labels},le="{bound}"}} {count}'
        yield f"sqsjobs_{name}_sum{{{labels}}} {histogram.total}"
        yield f"sqsjobs_{name}_count{{{labels}}} {sum(histogram.buckets)}"
