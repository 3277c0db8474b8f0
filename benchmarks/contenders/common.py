"""What every contender's job does, and the commands that each contender's module answers to."""

import os
import sys
import time

QUEUE = "default"
SLEEP = float(os.environ.get("JOB_SLEEP", 0))


def started(sent_at):
    if sent_at:
        with open("latencies", "a") as file:
            print(time.time() - sent_at, file=file)


def work(sent_at):
    started(sent_at)
    if SLEEP:
        time.sleep(SLEEP)


async def work_async(sent_at):
    import asyncio

    started(sent_at)
    if SLEEP:
        await asyncio.sleep(SLEEP)


def main(send, worker, send_many=None):
    """`send(number, sent_at)` queues a job. `worker(processes, concurrency)` runs them."""
    import random
    from concurrent.futures import ThreadPoolExecutor

    command, *numbers = sys.argv[1], *map(int, sys.argv[2:])
    if command == "work":
        return worker(*numbers)
    [count] = numbers
    send(0, 0)  # connects
    began, cpu = time.perf_counter(), time.process_time()
    if command == "bulk" and send_many:
        send_many(count)
    elif command == "bulk":
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(send, range(count), [0] * count))
    else:
        for number in range(count):
            if command == "trickle":
                time.sleep(random.uniform(0.1, 0.3))
            send(number, time.time() if command == "trickle" else 0)
    print(time.perf_counter() - began, time.process_time() - cpu)


def become(module, *arguments):
    os.execv(sys.executable, [sys.executable, "-m", module, *map(str, arguments)])
