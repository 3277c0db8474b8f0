"""The workers that are alive. Each keeps a store record, which expires soon after it dies."""

from typing import NamedTuple

from sqsjobs import settings, stores

BEAT = 20  # seconds between a worker's writes
MISSING_AFTER = 3 * BEAT

_NEEDED_FOR = "The list of workers"


class Worker(NamedTuple):
    host: str
    pid: int
    queues: list[str]
    status: str  # as its health port gives it
    processes: int
    concurrency: int
    running: int
    jobs_run: int
    started_at: float
    seen_at: float

    @property
    def slots(self) -> int:
        return self.processes * self.concurrency


def sign_in(id: str, worker: Worker) -> None:
    stores.get(_NEEDED_FOR).put((_folder(), id), worker._asdict(), MISSING_AFTER)


def sign_out(id: str) -> None:
    stores.get(_NEEDED_FOR).put((_folder(), id), None, 0)


def workers() -> list[Worker]:
    records = stores.get(_NEEDED_FOR).scan(_folder())
    return sorted(Worker(*(value[name] for name in Worker._fields)) for _, (value, _) in records)


def _folder() -> str:
    return f"workers:{settings.current().prefix}"
