"""The job that a rehearsal runs. The rehearsal's worker has this module as its whole app."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.core.job import Job

# The environment variable that names the file in which the worker's runs are recorded.
RUNS_FILE_VARIABLE = "REHEARSAL_RUNS_FILE"


class ProbeRun(BaseModel):
    """One run of a probe job."""

    job_id: str
    attempt: int
    started_at: float


class Probe(Job):
    """Records each of its runs, and raises in the first `failing_runs` of them."""

    failing_runs: int = 0

    tries = 2
    backoff = 1

    def handle(self) -> None:
        current = current_delivery.get()
        runs_file = Path(os.environ[RUNS_FILE_VARIABLE])
        run = ProbeRun(job_id=current.envelope.id, attempt=current.attempts, started_at=time.time())
        with runs_file.open("a") as file:
            file.write(run.model_dump_json() + "\n")
        if len(read_runs(runs_file, current.envelope.id)) <= self.failing_runs:
            raise RuntimeError("This failure is part of the rehearsal.")


def read_runs(runs_file: Path, job_id: str) -> list[ProbeRun]:
    """Return the recorded runs of one job, oldest first."""
    # Whatever follows the last newline is still being written.
    lines = runs_file.read_text().split("\n")[:-1]
    runs = [ProbeRun.model_validate_json(line) for line in lines]
    return [run for run in runs if run.job_id == job_id]
