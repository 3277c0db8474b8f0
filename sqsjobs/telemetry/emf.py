"""CloudWatch's embedded metric format: a log line for each run, which it turns into metrics."""

import json
import os
import sys
import time

from sqsjobs import settings
from sqsjobs.core.definition import registry
from sqsjobs.core.execute.announce import OUTCOMES
from sqsjobs.events import JobSettled

_COUNTS = {"done": "Done", "released": "Released", "retry": "Retried", "failed": "Failed"}


def write_line(event: JobSettled) -> None:
    if not (namespace := settings.current().emf):
        return
    count = _COUNTS[OUTCOMES[type(event)]]
    metrics = [
        {"Name": count, "Unit": "Count"},
        {"Name": "RunTime", "Unit": "Milliseconds"},
        {"Name": "WaitTime", "Unit": "Milliseconds"},
    ]
    directive = {"Namespace": namespace, "Dimensions": [["Queue"], ["Job"]], "Metrics": metrics}
    line = {
        "_aws": {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": [directive]},
        "Queue": event.queue,
        # Each value of a dimension is billed, and a message can name anything.
        "Job": event.job if registry.find(event.job) else "(unknown)",
        count: 1,
        "RunTime": round(event.seconds * 1000, 2),
        "WaitTime": round(event.waited * 1000, 2),
    }
    # Lambda's log handler leaves the last line of a traceback open.
    start = "\n" if event.error and "AWS_LAMBDA_RUNTIME_API" in os.environ else ""
    sys.stdout.write(f"{start}{json.dumps(line, separators=(',', ':'))}\n")
    sys.stdout.flush()
