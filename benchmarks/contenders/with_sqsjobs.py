import os

import common

from sqsjobs import Job


class Plain(Job):
    number: int
    sent_at: float = 0
    text: str = ""

    def handle(self):
        common.work(self.sent_at)


class Awaited(Plain):
    async def handle(self):
        await common.work_async(self.sent_at)


class Retried(Plain):
    tries = 2
    backoff = 0

    def handle(self):
        if self.attempts == 1:
            raise ConnectionError("once")


class Failing(Plain):
    def handle(self):
        raise ValueError("always")


class Delayed(Plain):
    delay = 1


class Grouped(Plain):
    def group_key(self):
        return self.number % int(os.environ["JOB_GROUPS"])


def worker(processes=0, concurrency=0):
    flags = ["--processes", processes] * bool(processes)
    common.become("sqsjobs", "work", *flags, *["--concurrency", concurrency] * bool(concurrency))


if __name__ == "__main__":
    import base64

    from sqsjobs import dispatch_many

    job = globals()[os.environ.get("JOB_CLASS", "Plain")]
    text = base64.b64encode(os.urandom(int(os.environ.get("JOB_BYTES", 0)) * 3 // 4)).decode()
    common.main(
        lambda number, sent_at: job(number=number, sent_at=sent_at, text=text).dispatch(),
        worker,
        lambda count: dispatch_many(job(number=number, text=text) for number in range(count)),
    )
