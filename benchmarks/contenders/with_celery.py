import os

import common
from celery import Celery

app = Celery("bench", broker="sqs://")
app.conf.update(
    task_default_queue=common.QUEUE,
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    worker_enable_remote_control=False,
    broker_transport_options={
        "region": os.environ["AWS_DEFAULT_REGION"],
        "is_secure": False,
        "wait_time_seconds": 20,
        "polling_interval": 0.01,
        "predefined_queues": {
            common.QUEUE: {"url": f"{os.environ['AWS_ENDPOINT_URL']}/123456789012/{common.QUEUE}"}
        },
    },
)


@app.task(name="job")
def job(number, sent_at):
    common.work(sent_at)


def worker(processes, concurrency):
    for _ in range(processes - 1):
        if not os.fork():
            break
    quiet = "--without-gossip", "--without-mingle", "--without-heartbeat"
    pool = "--pool", "gevent", "--concurrency", concurrency
    common.become("celery", "-A", "with_celery", "worker", "-n", os.getpid(), *pool, *quiet)


if __name__ == "__main__":
    common.main(job.delay, worker)
