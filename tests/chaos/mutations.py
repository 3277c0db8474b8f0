"""Take each promise's mechanisms out in turn, in a copy of the code, and see a test fail."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.site import ROOT

# The promise, the file, its text with and without the mechanism, and the tests that must notice.
MUTATIONS = [
    (
        1,
        "connections/batch_calls.py",
        "        raise refusal",
        "        pass",
        "only_once_its_failure",
    ),
    (
        1,
        "core/execute/process.py",
        "Disposition(TROUBLE_PAUSE, str(error))",
        "Disposition()",
        "is_kept_a",
    ),
    (1, "connections/batch_calls.py", "    return errors\n", "    return {}\n", "refused_for_good"),
    (1, "failed/scan.py", "if job not in errors])", "])", "once_its_retry_is_queued"),
    (2, "worker/supervisor.py", "self.leases.renew(now)", "pass", "outlast_its_lease"),
    (2, "worker/leases.py", "await renewal.wait()", "pass", "slow_renewal"),
    (
        2,
        "worker/leases.py",
        "isinstance(error, Unavailable) and",
        "False and",
        "no_duplicate",
    ),
    (2, "worker/supervisor.py", "self.pool.stop(task)", "pass", "lost_lease_stops"),
    (3, "runner/parent.py", "crash and sole and not stop", "crash and not stop", "each_alone"),
    (3, "runner/parent.py", "(stop.heard or sole)", "True", "freezes_its_process"),
    (
        3,
        "core/execute/decide.py",
        "releases=envelope.releases + 1",
        "failures=1",
        "scenario and release",
    ),
    (
        3,
        "core/execute/settle.py",
        "message.receives >= limits.max_receives // 2",
        "False",
        "deploys_never",
    ),
    (3, "aws_lambda/executors.py", "if task is invoker.first else", "if task else", "the_deadline"),
    (4, "core/execute/decode.py", "if early > 0", "if False", "test_scenario and long"),
    (
        4,
        "core/execute/decode.py",
        "message.receives > 1 and",
        "False and",
        "beyond_sqs_longest_lease",
    ),
    (5, "core/message/codec.py", '_compare(job, copy, "", 0, unset)', "pass", "test_codec"),
    (5, "core/message/codec.py", "(_dump_plainly, _dump_exactly)", "[_dump_plainly]", "test_codec"),
    (6, "runner/parent.py", "elif now >= task.deadline", "elif False", "timeout_spends_a_try"),
    (6, "runner/launch.py", "kill_descendants(self.pid)", "pass", "all_that_it_started"),
    (6, "runner/parent.py", "self._doomed = True", "pass", "all_that_it_started"),
    (6, "runner/run_handle.py", "and not call.lives_on", "", "all_that_it_started and subtask"),
    (7, "worker/buffer.py", "if len(line) > 1:", "if False:", "one_job_at_a_time"),
    (7, "connections/sender.py", "+= line is not None", "+= 0", "overtake"),
    (
        7,
        "core/execute/settle.py",
        "if is_fifo(delivery.message.queue):",
        "if False:",
        "keeps_its_order",
    ),
    (7, "aws_lambda/invocation.py", "blocked.add(record.line)", "pass", "keeps_its_order"),
    (8, "worker/start.py", " chores.sweep_failed_jobs,", "", "renews_old_records"),
    (8, "failed/upkeep.py", "copies) < old:", "copies) < 0:", "renews_old_records"),
    (9, "core/execute/context.py", "except StoreMissing:", "except KeyError:", "needs_no_store"),
    (9, "worker/background.py", "except SqsJobsError:", "except KeyError:", "without_the_store"),
]
SUITES = "tests/core", "tests/runtimes", "tests/operations"


def is_noticed(file, whole, broken, tests):
    with tempfile.TemporaryDirectory() as copy:
        for name in ("sqsjobs", "tests"):
            shutil.copytree(ROOT / name, Path(copy, name))
        shutil.copy(ROOT / "pyproject.toml", copy)
        path = Path(copy, "sqsjobs", file)
        path.write_text(path.read_text().replace(whole, broken))
        command = [sys.executable, "-m", "pytest", "-xq", *SUITES, "-k", tests]
        return subprocess.run(command, cwd=copy, capture_output=True).returncode == 1


def main(wanted):
    """Arguments choose promises by number, or files by name."""
    missed = 0
    for promise, file, whole, *rest in MUTATIONS:
        if not wanted or {str(promise), file} & set(wanted):
            missed += not (noticed := is_noticed(file, whole, *rest))
            print("noticed" if noticed else "MISSED ", promise, file, whole.strip(), flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
