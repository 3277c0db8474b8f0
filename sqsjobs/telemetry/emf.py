"""A log line for each run in the embedded metric format, which CloudWatch turns into metrics."""

import json
import os
import sys
import time

from sqsjobs import settings
from sqsjobs.core.definition import registry
from sqsjobs.core.execute.announce import OUTCOMES
from sqsjobs.events import JobSettled

METRIC_NAMES = {
    "done": "Done",
    "released": "Released",
    "retry": "Retried",
    "failed": "Failed",
    "skipped": "Skipped",
    "cancelled": "Cancelled",
}


def write_line(event: JobSettled) -> None:
    """Print the line for one run, if `SQSJOBS_EMF` names a namespace."""
    namespace = settings.current().emf
    if not namespace:
        return
    count_name = METRIC_NAMES[OUTCOMES[type(event)]]
    metrics = [
        {"Name": count_name, "Unit": "Count"},
        {"Name": "RunTime", "Unit": "Milliseconds"},
        {"Name": "WaitTime", "Unit": "Milliseconds"},
    ]
    directive = {"Namespace": namespace, "Dimensions": [["Queue"], ["Job"]], "Metrics": metrics}
    line = {
        "_aws": {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": [directive]},
        "Queue": event.queue,
        # AWS bills for each value of a dimension, and a message can name any job.
        "Job": event.job if registry.find(event.job) else "(unknown)",
        count_name: 1,
        "RunTime": round(event.seconds * 1000, 2),
        "WaitTime": round(event.waited * 1000, 2),
    }
    # Lambda's log handler ends a traceback without a newline, and ours must start its own line.
    start = "\n" if event.error and "AWS_LAMBDA_RUNTIME_API" in os.environ else ""
    sys.stdout.write(f"{start}{json.dumps(line, separators=(',', ':'))}\n")
    sys.stdout.flush()
