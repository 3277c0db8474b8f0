"""Break the mechanisms behind each promise in turn, in a copy of the code, and see a test fail.

The promises are numbered as in docs/guarantees.md.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.site import ROOT


class Mutation(NamedTuple):
    promise: int
    file: str
    whole: str  # Text that stands once in the file.
    broken: str  # What replaces it.
    tests: str  # A pytest `-k` expression for the tests that must notice.


MUTATIONS = [
    Mutation(
        1,
        "connections/batch_calls.py",
        "raise refused[0]",
        "pass",
        "denied_dead_letter_queue_stops",
    ),
    Mutation(
        1,
        "core/execute/settlement.py",
        "hide_for=PAUSE_AFTER_ERROR_S, ",
        "",
        "retry_cannot_be_stored",
    ),
    Mutation(
        1,
        "connections/batch_calls.py",
        "    return errors\n",
        "    return {}\n",
        "refused_for_good",
    ),
    Mutation(
        1, "worker/completer.py", "if not error or not sent:", "if True:", "until_its_copy_is_sent"
    ),
    Mutation(
        1,
        "core/execute/follow_ups.py",
        "if self._errors else DELETE",
        "if False else DELETE",
        "all_that_is_repeated",
    ),
    Mutation(2, "worker/supervisor.py", "self.leases.renew()", "pass", "outlast_its_lease"),
    Mutation(2, "worker/leases.py", "await renewal.wait()", "pass", "hide_waits_for_a_renewal"),
    Mutation(
        2,
        "worker/completer.py",
        "if isinstance(error, Unavailable) and",
        "if False and",
        "delete_is_repeated",
    ),
    Mutation(2, "worker/supervisor.py", "self.pool.stop_job(job)", "pass", "lost_lease_stops"),
    Mutation(
        2,
        "core/execute/process.py",
        "raised is None and not saved",
        "raised is None",
        "all_that_is_repeated",
    ),
    Mutation(
        2,
        "worker/start.py",
        "output = BackgroundOutput()",
        "output = BackgroundOutput(); output.close(1)",
        "output_is_blocked",
    ),
    Mutation(
        3,
        "runner/blame.py",
        "not stop and was_alone",
        "not stop",
        "charged_only_to_a_job_that_ran_alone",
    ),
    Mutation(
        3,
        "runner/blame.py",
        "(stop.was_acknowledged or was_alone)",
        "True",
        "frozen_process_is_killed",
    ),
    Mutation(
        3,
        "core/execute/decide.py",
        "releases=envelope.releases + 1",
        "failures=1",
        "spends_only_failures",
    ),
    Mutation(
        3,
        "core/execute/decide.py",
        "case _ if is_store_outage(raised)",
        "case _ if False",
        "limited_jobs_wait and unable_to_save",
    ),
    Mutation(
        3,
        "runner/run_handle.py",
        "job_timer.pause_function.set(self._timer_paused)",
        "pass",
        "dynamodb_that_never_answers and timeout",
    ),
    Mutation(
        3,
        "core/execute/hand_back.py",
        "message.receives >= limits.max_receives // 2",
        "False",
        "deploys_never",
    ),
    Mutation(
        3,
        "aws_lambda/executor.py",
        "if job is first_job:",
        "if True:",
        "the_deadline_is_its_timeout",
    ),
    Mutation(
        4, "core/execute/decode.py", "if early_by > 0", "if False", "beyond_sqs_longest_lease"
    ),
    Mutation(
        4,
        "core/execute/decode.py",
        "message.receives > 1 and",
        "False and",
        "beyond_sqs_longest_lease",
    ),
    Mutation(5, "core/message/codec.py", '_compare(job, copy, "", 0, unset)', "pass", "test_codec"),
    Mutation(
        5,
        "core/message/codec.py",
        "(_dump_plainly, _dump_exactly)",
        "[_dump_plainly]",
        "test_codec",
    ),
    Mutation(
        6,
        "runner/job_process.py",
        "if now >= job.deadline:",
        "if False:",
        "timeout_beside_two_others",
    ),
    Mutation(
        6,
        "runner/launch.py",
        "kill_descendants(self.pid)",
        "pass",
        "all_that_it_started and detached",
    ),
    Mutation(
        6,
        "runner/job_process.py",
        "self._must_be_killed = True",
        "pass",
        "timeout_beside_two_others",
    ),
    Mutation(
        6, "runner/run_handle.py", "call.has_work_left or ", "", "all_that_it_started and subtask"
    ),
    Mutation(
        7, "connections/fifo_order.py", "return len(items) == 1", "return True", "one_job_at_a_time"
    ),
    Mutation(7, "connections/sender.py", "if group and index in errors:", "if False:", "overtake"),
    Mutation(
        7,
        "core/execute/requeue.py",
        "if not is_fifo(message.queue):",
        "if True:",
        "keeps_its_order",
    ),
    Mutation(
        7,
        "aws_lambda/invocation.py",
        "filter(self._completer.is_to_be_deleted, fifo_jobs)",
        "fifo_jobs",
        "keeps_its_order and lambda",
    ),
    Mutation(
        2,
        "core/execute/run_once.py",
        'raise SkipRun("duplicate")',
        "yield; return",
        "scheduled_message_runs_once",
    ),
    Mutation(1, "workflows/unique.py", "raise AskAgain", "pass", "died_before_its_send"),
    Mutation(1, "failed/scan.py", "if job not in errors])", "])", "once_its_retry_is_queued"),
    Mutation(
        6,
        "middleware/overlapping.py",
        "if not delivery.runtime.was_interrupted:",
        "if True:",
        "lives_on_for_a_neighbour",
    ),
    Mutation(
        8,
        "worker/start.py",
        "built_in.register_for_worker(config.queues, config.runs_schedule)",
        "pass",
        "renews_old_records",
    ),
    Mutation(8, "failed/sweeper.py", "copies) < renew_before", "copies) < 0", "renews_old_records"),
    Mutation(
        9,
        "core/execute/checkpoints.py",
        "except StoreMissing:\n        pass",
        "except StoreMissing:\n        raise",
        "needs_no_store",
    ),
    Mutation(
        9, "worker/background.py", "except SqsJobsError:", "except KeyError:", "without_the_store"
    ),
]
SUITES = [f"tests/{name}" for name in ("core", "worker", "runtimes", "operations", "workflows")]


def is_noticed(mutation):
    with tempfile.TemporaryDirectory() as copy:
        for name in ("sqsjobs", "tests"):
            shutil.copytree(ROOT / name, Path(copy, name))
        shutil.copy(ROOT / "pyproject.toml", copy)
        path = Path(copy, "sqsjobs", mutation.file)
        path.write_text(path.read_text().replace(mutation.whole, mutation.broken))
        command = [sys.executable, "-m", "pytest", "-xq", *SUITES, "-k", mutation.tests]
        return subprocess.run(command, cwd=copy, capture_output=True).returncode == 1


def main(wanted):
    """Arguments choose promises by number, or files by name. Return True if any was missed."""
    any_missed = False
    for mutation in MUTATIONS:
        if not wanted or {str(mutation.promise), mutation.file} & set(wanted):
            noticed = is_noticed(mutation)
            any_missed = any_missed or not noticed
            verdict = "noticed" if noticed else "MISSED "
            print(verdict, mutation.promise, mutation.file, repr(mutation.whole), flush=True)
    return any_missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
