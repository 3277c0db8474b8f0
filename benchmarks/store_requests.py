"""Store requests for each job, by feature: from its dispatch to its end, with no contention.

python -m benchmarks.store_requests
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from sqsjobs import Job, batch, chain, dispatch_many, stores, testing
from sqsjobs.middleware import RateLimited, ThrottlesExceptions, WithoutOverlapping
from sqsjobs.stores.base import CommitResult, Key, Record
from sqsjobs.stores.memory import MemoryStore

JOBS = 2000

LIMITS: dict[str, AbstractContextManager[object]] = {
    "RateLimited": RateLimited("benchmark", limit=JOBS),
    "WithoutOverlapping": WithoutOverlapping(),
    "ThrottlesExceptions": ThrottlesExceptions(),
}


class CountingStore(MemoryStore):
    """Each of these calls is one request to DynamoDB, as long as a scan fits one page."""

    def __init__(self) -> None:
        super().__init__()
        self.requests: list[str] = []

    def get(self, key: Key) -> Record | None:
        self.requests.append("get")
        return super().get(key)

    def scan(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, Record]]:
        self.requests.append("scan")
        return super().scan(*arguments, **options)

    def commit(self, *arguments: Any, **options: Any) -> CommitResult:
        self.requests.append("commit")
        return super().commit(*arguments, **options)


class Plain(Job):
    number: int
    limit: str = ""

    def middleware(self) -> list[AbstractContextManager[object]]:
        return [LIMITS[self.limit]] if self.limit else []

    def handle(self) -> None:
        pass


class Unique(Plain):
    unique_for = 3600


class Debounced(Plain):
    debounce = 5


def _many(cls: type[Plain] = Plain, limit: str = "") -> list[Plain]:
    return [cls(number=number, limit=limit) for number in range(JOBS)]


def _keyed_batch() -> None:
    with batch().open("benchmark") as opened:
        opened.add(_many(), key=lambda job: job.number)


def _chains() -> None:
    jobs = _many()
    for start in range(0, JOBS, 5):
        chain(*jobs[start : start + 5]).dispatch()


def _limited(name: str) -> Callable[[], object]:
    return lambda: dispatch_many(_many(limit=name))


FEATURES: dict[str, Callable[[], object]] = {
    "plain": lambda: dispatch_many(_many()),
    "chain step": _chains,
    "batch member": lambda: batch(_many()).dispatch(),
    "batch member with a key": _keyed_batch,
    "unique_for": lambda: dispatch_many(_many(Unique)),
    "debounce": lambda: dispatch_many(_many(Debounced)),
    **{name: _limited(name) for name in LIMITS},
}


def measure() -> dict[str, float]:
    return {name: _requests_for_each_job(dispatch) for name, dispatch in FEATURES.items()}


def _requests_for_each_job(dispatch: Callable[[], object]) -> float:
    with testing.fake() as jobs:
        store = stores.stand_in = CountingStore()
        dispatch()
        jobs.advance(5)
        jobs.drain()
        left = jobs.connection.describe("default")
        assert len(jobs.dispatches) == JOBS and not (left.visible or left.delayed)
    return round(len(store.requests) / JOBS, 2)


if __name__ == "__main__":
    for feature, requests in measure().items():
        print(f"{feature:<26}{requests:g}")
