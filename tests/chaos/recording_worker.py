"""The `sqsjobs` command, with a worker that also writes to the ledger which jobs it holds.

The audit needs this to tell whether a kill touched a given job. The jobs cannot record it
themselves, because a worker also holds messages before and after their runs.
"""

import json
import runpy

from sqsjobs.runner import job_process
from sqsjobs.runner.blame import assign_blame
from sqsjobs.worker import supervisor
from sqsjobs.worker.leases import Leases
from tests.support.ledger import note


class RecordingLeases(Leases):
    def hold(self, jobs):
        for job in jobs:
            note("received", _key_of(job), message_id=job.message.id)
        super().hold(jobs)


def record_and_assign_blame(jobs, crash, now):
    # `crash` is None if the worker itself killed the process.
    by_outside_sigkill = crash is not None and "SIGKILL" in crash
    for job in jobs:
        note("process died", _key_of(job), by_outside_sigkill=by_outside_sigkill)
    return assign_blame(jobs, crash, now)


def _key_of(job):
    return json.loads(job.message.body)["data"]["key"]


if __name__ == "__main__":
    supervisor.Leases = RecordingLeases
    job_process.assign_blame = record_and_assign_blame
    runpy.run_module("sqsjobs", run_name="__main__")
