import os

import common
import dramatiq
from botocore.config import Config
from dramatiq_sqs import SQSBroker

dramatiq.set_broker(SQSBroker(dead_letter=True, config=Config(max_pool_connections=50)))


@dramatiq.actor(queue_name=common.QUEUE)
def job(number, sent_at):
    common.work(sent_at)


def worker(processes, concurrency):
    if processes == 1:  # idle: a long poll in place of its default of one second
        os.environ["dramatiq_worker_timeout"] = "20000"  # noqa: SIM112
    common.become("dramatiq", "with_dramatiq", "--processes", processes, "--threads", concurrency)


if __name__ == "__main__":
    common.main(job.send, worker)
