"""The chaos drill: run mixed jobs through three workers while everything around them breaks.

1. `workload.py` plans the jobs, chains and batches, and dispatches them.
2. Meanwhile `fleet.py` kills and replaces workers, and `faults.py` breaks the queue and the store.
3. The faults stop, and the workers empty the queues.
4. `audit.py` checks the ledger, a file in which every run and every fault was recorded.

The seed decides the jobs and the faults. It cannot decide how they interleave, so to look into a
failure, use `--keep` and search the ledger for the keys that the audit names.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from sqsjobs import Batch
from tests.chaos import audit, faults, jobs
from tests.chaos.fleet import Disruption, Fleet
from tests.chaos.history import BatchCounts, History
from tests.chaos.reruns import explain_reruns
from tests.chaos.services import Services
from tests.chaos.workload import Workload
from tests.support import ledger

JOBS_PER_SECOND = 300
SHORTEST_DISPATCH_S = 4
DISRUPT_EVERY_S = 1.5
TIME_LIMIT_S = 600  # For dispatching, and again for emptying the queues.

ALL_DISRUPTIONS = [
    Disruption.KILL_WORKER,
    Disruption.KILL_JOB_PROCESS,
    Disruption.DEPLOY,
    Disruption.KILL_JOB_PROCESS,
]
DEPLOYS_ALONE = [Disruption.DEPLOY] * 3


def main():
    options = parse_arguments()
    began_at = time.monotonic()
    with ExitStack() as stack:
        if options.keep:
            folder = options.keep.resolve()
            folder.mkdir()
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        services = stack.enter_context(Services())
        services.start(options.connection, options.store, folder, rough=not options.no_rough)
        workload = plan_workload(options)

        with Fleet(folder, services.queues, services.worker_environment, options.seed) as fleet:
            services.site.until(fleet.has_started, 120)
            dispatch_amid_faults(workload, services, fleet, options)
            wait_for_empty_queues(services, fleet)
        history = collect_history(workload.plan, services, fleet)

    seconds = time.monotonic() - began_at
    print(f"{len(workload.plan.jobs):,} jobs in {seconds:.0f} s")
    print(f"The queue was {options.connection}, and the store was {options.store}.")
    print_faults(workload.plan, history, services, fleet)
    rules = audit.RULES_FOR_DEPLOYS_ALONE if options.only_sigterm else audit.RULES
    findings = audit.audit(workload.plan, history, rules)
    print("Audit:")
    for rule, culprits in findings.items():
        print(f"  {rule.replace('_', ' ')}: {len(culprits)}", *culprits[:10])
    passed = not any(findings.values())
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=20_000, help="about how many jobs to run")
    parser.add_argument("--outage", type=float, default=30, help="the queue's outage, in seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--connection", choices=["sqs", "postgres", "redis"], default="sqs")
    parser.add_argument(
        "--store",
        choices=["dynamodb", "postgres", "redis"],
        help="by default postgres if that is the connection, and otherwise redis",
    )
    parser.add_argument("--no-rough", action="store_true", help="turn off SQS's rough behaviour")
    parser.add_argument("--only-sigterm", action="store_true", help="deploys, and no other fault")
    parser.add_argument(
        "--no-hanging-lock", action="store_true", help="leave out the job that hangs with a lock"
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the ledger and the logs")
    options = parser.parse_args()
    if not options.store:
        options.store = "postgres" if options.connection == "postgres" else "redis"
    return options


def plan_workload(options):
    without = []
    if options.no_hanging_lock:
        without.append(jobs.LockedHanging)
    if options.only_sigterm:
        without.append(jobs.Crashing)
    if options.connection != "sqs":  # Only SQS has FIFO queues.
        without.append(jobs.Ordered)
    return Workload(options.jobs, options.seed, without)


def dispatch_amid_faults(workload, services, fleet, options):
    """Return once all is dispatched, each kind of fault has happened, and the faults are off."""
    seconds = max(options.jobs / JOBS_PER_SECOND, SHORTEST_DISPATCH_S)
    give_up_at = time.monotonic() + seconds + TIME_LIMIT_S
    disruptions = DEPLOYS_ALONE if options.only_sigterm else ALL_DISRUPTIONS
    queue_server = services.queue_server
    with ThreadPoolExecutor() as pool:
        dispatching = pool.submit(workload.dispatch, seconds, give_up_at)
        tasks = [dispatching]
        if not options.only_sigterm:
            queue_server.configure(**faults.QUEUE_FAULT_RATES)
            tasks += [
                pool.submit(faults.cause_queue_outage, queue_server, seconds / 3, options.outage),
                pool.submit(faults.cause_store_faults, services.store_proxy, seconds, options.seed),
            ]
        for next_in_turn in itertools.cycle(disruptions):
            still_to_come = list(Counter(disruptions) - fleet.disruptions)
            if not still_to_come and dispatching.done():
                break
            assert time.monotonic() < give_up_at, "The drill ran out of time."
            time.sleep(DISRUPT_EVERY_S)
            fleet.disrupt(still_to_come[0] if still_to_come else next_in_turn)
            fleet.replace_exited_workers()
    for task in tasks:
        task.result()  # This raises what the task raised.
    queue_server.configure(**dict.fromkeys(faults.QUEUE_FAULT_RATES, 0))


def wait_for_empty_queues(services, fleet):
    def are_empty():
        time.sleep(0.2)
        fleet.replace_exited_workers()
        return services.count_messages() == 0

    services.site.until(are_empty, TIME_LIMIT_S)


def collect_history(plan, services, fleet):
    """Read the ledger, and add what the queues and the store hold at the end."""
    history = History.from_ledger(ledger.read())
    history.failed = services.failed_keys()
    history.crashed_workers = fleet.crashed
    for status in Batch.recent(limit=10 * len(plan.batches)):
        counts = BatchCounts(status.total, status.done, status.failed, status.finished)
        history.batch_counts[status.name].append(counts)
    # The workers are gone, so these jobs never run. They only show whether their locks are free.
    for shop in {job.shop for job in plan.jobs.values() if isinstance(job, jobs.Unique)}:
        if jobs.Unique(key="probe", shop=shop).dispatch().status == "duplicate":
            history.shops_still_locked.append(shop)
    return history


def print_faults(plan, history, services, fleet):
    """Show how much the faults touched, since a drill that they all missed proves little."""
    print("Faults:")
    for disruption, count in fleet.disruptions.items():
        print(f"  {disruption.value}: {count}")
    for fault, count in services.store_proxy.requests_hit.items():
        print(f"  requests while the store was {fault}: {count}")
    causes = Counter(cause for key in plan.jobs for cause in explain_reruns(plan, history, key))
    for cause, count in causes.items():
        if cause:
            print(f"  reruns of a job because {cause}: {count}")
    print(f"  jobs listed as failed: {len(history.failed)}")


if __name__ == "__main__":
    sys.exit(main())
