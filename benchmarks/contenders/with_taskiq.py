import asyncio
import os

import common
import uvloop
from taskiq import SimpleRetryMiddleware
from taskiq_aio_sqs import SQSBroker

broker = SQSBroker(
    common.QUEUE,
    endpoint_url=os.environ["AWS_ENDPOINT_URL"],
    wait_time_seconds=20,
    max_number_of_messages=10,
    visibility_timeout=60,
    enable_heartbeat=True,
).with_middlewares(SimpleRetryMiddleware())


@broker.task("job")
async def job(number, sent_at):
    await common.work_async(sent_at)


async def send_many(count):
    async def send_share(first):
        for number in range(first, count, 20):
            await job.kiq(number, 0)

    await asyncio.gather(*map(send_share, range(20)))


def worker(processes, concurrency):
    size = "--workers", processes, "--max-async-tasks", concurrency
    quiet = "--ack-type", "when_executed", "--log-level", "WARNING"
    common.become("taskiq", "worker", "with_taskiq:broker", *size, *quiet)


if __name__ == "__main__":
    run = uvloop.new_event_loop().run_until_complete
    run(broker.startup())
    common.main(lambda *fields: run(job.kiq(*fields)), worker, lambda count: run(send_many(count)))
    run(broker.shutdown())
