"""The workers that are alive. Each writes a store record, which expires soon after it dies."""

from sqsjobs import stores
from sqsjobs.stores import keys
from sqsjobs.stores.records import StoredModel

INTERVAL_S = keys.HEARTBEAT_TTL // 3
"""The seconds between a worker's heartbeats. It stays listed if one or two of them are lost."""

_NEEDED_FOR = "The list of workers"


class Worker(StoredModel):
    """What a worker reports about itself in each heartbeat."""

    host: str
    pid: int
    queues: list[str]
    status: str  # The same word that its health port gives.
    processes: int
    concurrency: int
    running: int
    jobs_run: int
    started_at: float
    seen_at: float

    @property
    def slots(self) -> int:
        """How many jobs the worker can run at once."""
        return self.processes * self.concurrency


def write(worker_id: str, worker: Worker) -> None:
    """Add a worker to the list, or renew its entry."""
    stores.get(_NEEDED_FOR).put(keys.heartbeat(worker_id), worker.to_stored(), keys.HEARTBEAT_TTL)


def remove(worker_id: str) -> None:
    """Take a worker that is stopping off the list."""
    stores.get(_NEEDED_FOR).delete(keys.heartbeat(worker_id))


def workers() -> list[Worker]:
    """Return the workers that have reported lately, in order of host and process id."""
    found = Worker.scan(stores.get(_NEEDED_FOR), keys.heartbeat_partition())
    return sorted((worker for _, worker in found), key=lambda worker: (worker.host, worker.pid))
