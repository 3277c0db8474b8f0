"""`sqsjobs doctor --rehearse`: run probe jobs on a throwaway queue, with the caller's credentials.

The jobs run in a real `sqsjobs work` process, so the worker's own way of calling SQS (signing,
proxy and TLS) is rehearsed too. The store, the bucket, the outbox and the app's own queues are
never used. The throwaway queues are deleted however the rehearsal ends, short of a kill.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from uuid import uuid4

from sqsjobs import connections, failed, settings
from sqsjobs.connections.base import dead_letter_name, full_name
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.errors import ConfigurationError, QueueNotFound, SqsJobsError
from sqsjobs.operations.doctor import probe
from sqsjobs.operations.doctor.findings import Finding, examined, fault_of

T = TypeVar("T")

DELAY_S = 2
NEW_QUEUE_SHOWS_AFTER_S = 1
STEP_TIMEOUT_S = 60
WORKER_EXIT_TIMEOUT_S = 30
WORKER_LIFETIME = "10m"  # The worker then exits by itself, even if this process has been killed.

# These settings keep the probe jobs out of everything that the app shares.
_ISOLATED_SETTINGS: dict[str, Any] = {
    "connection": "sqs",
    "store": "none",
    "bucket": "",
    "outbox": "false",
    "emf": "",
}


class StepFailed(SqsJobsError):
    """A step of the rehearsal did not have the result that it should."""


def rehearse(report: Callable[[Finding], None]) -> None:
    """Take probe jobs through each step, stop at the first that fails, and clean up.

    Args:
        report: Called with each step's finding, as soon as it is known.

    Raises:
        ConfigurationError: The default connection is not SQS.
    """
    if not isinstance(connections.get(), SqsConnection):
        raise ConfigurationError("--rehearse checks SQS only. Set SQSJOBS_CONNECTION to sqs.")
    with _isolated_settings(), TemporaryDirectory() as folder:
        rehearsal = _Rehearsal(Path(folder))
        try:
            for name, step in rehearsal.steps().items():
                if not _run_step(name, step, report):
                    break
        finally:
            _run_step("delete the queues", rehearsal.clean_up, report)


def _run_step(name: str, step: Callable[[], None], report: Callable[[Finding], None]) -> bool:
    faults = []
    try:
        step()
    except SqsJobsError as error:
        faults.append(fault_of(error, "problem"))
    for finding in examined("step", name, faults):
        report(finding)
    return not faults


@contextmanager
def _isolated_settings() -> Iterator[None]:
    before = dict.fromkeys(_ISOLATED_SETTINGS) | settings.configured()
    settings.configure(**_ISOLATED_SETTINGS)
    try:
        yield
    finally:
        settings.configure(**before)


class _Rehearsal:
    """The steps of one rehearsal, and what they share."""

    def __init__(self, folder: Path) -> None:
        self._connection = SqsConnection()
        self._queue = f"rehearsal-{uuid4().hex[:8]}"
        self._runs_file = folder / "runs"
        self._worker_log = folder / "worker.log"
        self._worker: subprocess.Popen[bytes] | None = None
        self._job_id = ""
        self._queues_ready = False

    def steps(self) -> dict[str, Callable[[], None]]:
        return {
            f"create {full_name(self._queue)} and its dead-letter queue": self._create_queues,
            "dispatch a job and run it on a worker": self._dispatch,
            "delay a job": self._delay,
            "retry it after an error": self._retry,
            "list it among the failed jobs": self._list_failure,
            "retry it from the failed jobs": self._retry_failure,
            "stop the worker": self._stop_worker,
        }

    def clean_up(self) -> None:
        self._end_worker()
        if not self._queues_ready:
            # SQS would call a queue missing if it was created just before the interruption.
            time.sleep(NEW_QUEUE_SHOWS_AFTER_S)
        errors: dict[str, SqsJobsError] = {}
        for queue in (self._queue, dead_letter_name(self._queue)):
            try:
                self._connection.call("DeleteQueue", queue, {})
            except QueueNotFound:
                pass  # The rehearsal ended before this queue was created.
            except SqsJobsError as error:
                errors[full_name(queue)] = error
        if errors:
            names = " and ".join(errors)
            reason = next(iter(errors.values()))
            raise StepFailed(f"{names} may be left behind, for you to delete. {reason}")

    def _create_queues(self) -> None:
        self._connection.provision(self._queue)
        self._queues_ready = True

    def _dispatch(self) -> None:
        self._job_id = probe.Probe().dispatch(queue=self._queue).id
        self._start_worker()
        self._wait_for_run(1)

    def _delay(self) -> None:
        # The worker is running by now, so only the delay can hold this job back.
        dispatched_at = time.time()
        self._job_id = probe.Probe(failing_runs=2).dispatch(queue=self._queue, delay=DELAY_S).id
        waited = self._wait_for_run(1).started_at - dispatched_at
        if waited < DELAY_S:
            raise StepFailed(f"A job with a delay of {DELAY_S}s ran after {waited:.1f}s.")

    def _retry(self) -> None:
        if self._wait_for_run(2).attempt != 2:
            raise StepFailed("SQS delivered the first try twice. That is rare, so rehearse again.")

    def _list_failure(self) -> None:
        self._wait_for("The job was not listed", lambda: failed.find(queue=self._queue))

    def _retry_failure(self) -> None:
        def retry() -> failed.Found:
            retried = failed.retry(self._job_id, queue=self._queue)
            for error in retried.errors.values():
                raise error
            return retried

        self._wait_for("The failed job was not found again", retry)
        self._wait_for_run(3)

    def _stop_worker(self) -> None:
        # A worker that could not delete its messages exits with an error.
        if self._end_worker() != 0:
            raise StepFailed(f"The worker did not stop cleanly. {self._last_worker_output()}")

    def _start_worker(self) -> None:
        current = settings.current()
        worker_settings = _ISOLATED_SETTINGS | {
            "app": probe.__name__,
            "queue": self._queue,
            "prefix": current.prefix,
            "endpoint_url": current.endpoint_url,
        }
        environment = dict(os.environ)
        # A Django project would be loaded otherwise, and could put its own settings back.
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        environment[probe.RUNS_FILE_VARIABLE] = str(self._runs_file)
        for name, value in worker_settings.items():
            environment[f"SQSJOBS_{name.upper()}"] = value
        command = [sys.executable, "-m", "sqsjobs", "work", "--processes=1", "--brief-polls"]
        self._runs_file.touch()
        with self._worker_log.open("wb") as log:
            self._worker = subprocess.Popen(
                [*command, f"--max-time={WORKER_LIFETIME}"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _end_worker(self) -> int | None:
        """Stop the worker, by force if need be. Return its exit code, if it was ever started."""
        if not self._worker:
            return None
        self._worker.terminate()
        try:
            return self._worker.wait(WORKER_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._worker.kill()
            return self._worker.wait()

    def _wait_for_run(self, number: int) -> probe.ProbeRun:
        """Return the current job's run with this number, counted from 1."""

        def later_runs() -> list[probe.ProbeRun]:
            return probe.read_runs(self._runs_file, self._job_id)[number - 1 :]

        return self._wait_for("The job did not run", later_runs)[0]

    def _wait_for(self, problem: str, check: Callable[[], T]) -> T:
        """Repeat the check until its result is true, for as long as the worker is running."""
        deadline = time.monotonic() + STEP_TIMEOUT_S
        while time.monotonic() < deadline:
            result = check()
            if result:
                return result
            if self._worker and self._worker.poll() is not None:
                raise StepFailed(f"The worker exited. {self._last_worker_output()}")
            time.sleep(0.05)
        raise StepFailed(f"{problem} within {STEP_TIMEOUT_S}s. {self._last_worker_output()}")

    def _last_worker_output(self) -> str:
        lines = self._worker_log.read_text(errors="replace").strip().splitlines()
        return f"The worker's last output was: {lines[-1]}" if lines else "It printed nothing."
