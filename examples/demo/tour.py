"""A tour of sqsjobs on moto: `make demo`. It runs itself under `sqsjobs dev`, beside a worker."""

import json
import os
import subprocess
import sys
import tempfile
import time

SQSJOBS = [sys.executable, "-m", "sqsjobs"]


def step(title):
    print(f"\n== {title}", flush=True)


def run(*arguments):
    print(f"$ sqsjobs {' '.join(arguments)}", flush=True)
    subprocess.run([*SQSJOBS, *arguments], check=True)


def wait_until_the_queue_is_empty():
    from sqsjobs.operations.queues import measure

    for _ in range(300):
        status = measure("default")
        if not (status.waiting or status.running or status.delayed):
            return
        time.sleep(0.1)
    sys.exit("The worker did not finish within 30 seconds.")


def tour():
    from shop import PRINTER_JAM, ChargeCard, PrintLabel, ProcessOrder, SendReminder

    from sqsjobs.aws_lambda import handler
    from sqsjobs.testing import lambda_event

    step("A job is dispatched, and the worker runs it")
    ProcessOrder(order_id=42).dispatch()
    wait_until_the_queue_is_empty()

    step("A job is delayed by two seconds")
    SendReminder(email="customer@example.com").dispatch(delay=2)
    wait_until_the_queue_is_empty()

    step("A job succeeds on its third try")
    ChargeCard(order_id=42).dispatch()
    wait_until_the_queue_is_empty()

    step("A job fails, and is kept with its traceback")
    PRINTER_JAM.touch()
    receipt = PrintLabel(order_id=42).dispatch()
    wait_until_the_queue_is_empty()
    run("failed", "list")
    run("failed", "show", receipt.id)

    step("The printer is mended, and the job retried")
    PRINTER_JAM.unlink()
    run("failed", "retry", receipt.id)
    wait_until_the_queue_is_empty()
    run("status")

    step("The first job's class runs through the Lambda handler")
    print(json.dumps(handler(lambda_event(ProcessOrder(order_id=43)), None)), flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--beside-worker"]:
        tour()
    else:
        here = os.path.abspath(__file__)
        dev = [*SQSJOBS, "dev", "--app", "shop", "--", sys.executable, here, "--beside-worker"]
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {"TMPDIR": scratch}
            sys.exit(subprocess.call(dev, cwd=os.path.dirname(here), env=environment))
