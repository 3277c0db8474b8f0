"""An app that uses each feature. `dispatch FEATURE COUNT` sends; `poll` stands in for Lambda."""

import os
import sys
import time

from sqsjobs import Job, batch, chain, connections, current_job, dispatch_many, schedule
from sqsjobs.middleware import RateLimited, ThrottlesExceptions, WithoutOverlapping

KEYS = 100


class Plain(Job):
    number: int

    def handle(self):
        pass


class Failing(Plain):
    def handle(self):
        raise ValueError("always")


class Unique(Plain):
    unique_for = 3600


class Debounced(Plain):
    debounce = 1


class Encrypted(Plain):
    encrypted = True


class Saving(Plain):
    def handle(self):
        current_job().save(self.number)


class Limited(Plain):
    def middleware(self):
        return [RateLimited(self.number % KEYS, limit=1000)]


class Locked(Plain):
    def middleware(self):
        return [WithoutOverlapping(self.number % KEYS, slots=2)]


class Throttled(Plain):
    def middleware(self):
        return [ThrottlesExceptions()]


for number in range(int(os.environ.get("SCHEDULED", 0))):
    schedule(Plain(number=number), "* * * * *")


def jobs(cls, count):
    return (cls(number=number) for number in range(count))


def each(cls):
    return lambda count: dispatch_many(jobs(cls, count))


def keyed_batch(count):
    with batch().open("benchmark") as opened:
        opened.add(jobs(Plain, count), key=lambda job: job.number)


DISPATCH = {
    "plain": each(Plain),
    "encrypted": each(Encrypted),
    "checkpoint": each(Saving),
    "chains of 5": lambda count: [chain(*jobs(Plain, 5)).dispatch() for _ in range(count // 5)],
    "one chain": lambda count: chain(*jobs(Plain, count)).dispatch(),
    "batch": lambda count: batch(jobs(Plain, count)).dispatch(),
    "batch with keys": keyed_batch,
    "failing batch": lambda count: batch(jobs(Failing, count), allow_failures=True).dispatch(),
    "unique_for": each(Unique),
    "debounce": each(Debounced),
    "RateLimited": each(Limited),
    "WithoutOverlapping": each(Locked),
    "ThrottlesExceptions": each(Throttled),
}


def poll():
    from sqsjobs.aws_lambda import handler
    from sqsjobs.testing import receive_lambda_event

    os.environ["AWS_LAMBDA_RUNTIME_API"] = "127.0.0.1:9"  # so that it uses its runner
    while True:
        if records := receive_lambda_event(wait=1)["Records"]:
            assert handler({"Records": records}) == {"batchItemFailures": []}
            connections.get().delete("default", [record["receiptHandle"] for record in records])


def main(ways, command, feature=None, count=0):
    if command == "poll":
        poll()
    began = time.perf_counter()
    ways[feature](int(count))
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(DISPATCH, *sys.argv[1:])
