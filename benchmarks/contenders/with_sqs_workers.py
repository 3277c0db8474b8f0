import os

import common
from sqs_workers import SQSEnv

queue = SQSEnv(codec="json").queue(common.QUEUE)


@queue.processor("job")
def job(number, sent_at):
    common.work(sent_at)


def send_many(count):
    with queue.add_batch():
        for number in range(count):
            job.delay(number, 0)


def worker(processes, concurrency):
    for _ in range(processes - 1):  # after the imports, so that they share memory
        if not os.fork():
            break
    queue.process_queue(wait_second=20)


if __name__ == "__main__":
    common.main(job.delay, worker, send_many)
