"""Every key in the store, what its record holds, and how long it lives.

A key is a partition and a name within it. Records that are listed together share a partition. Any
other record has a partition to itself, so that DynamoDB can spread the load.

These strings are a stored format: running workers and existing records depend on them. Lifetimes
are in seconds, and count from a record's last write. A `digest` is a hash of the user's own key.
"""

from sqsjobs import settings

Key = tuple[str, str]
"""A partition and a name. Neither may be empty, or longer than 512 bytes."""

_HOUR = 3600
_DAY = 24 * _HOUR
_SQS_RETENTION = 14 * _DAY  # SQS keeps no message for longer.
_ONLY_RECORD = "-"  # The name of a record that has its partition to itself.


# Running jobs

CHECKPOINT_TTL = _SQS_RETENTION + _DAY
FIFO_PROGRESS_TTL = _SQS_RETENTION + _DAY
RUN_ONCE_TTL = _SQS_RETENTION


def checkpoint(job_id: str) -> Key:
    """The time and the value of the job's last `save()`."""
    return f"checkpoint:{job_id}", _ONLY_RECORD


def fifo_progress(message_id: str) -> Key:
    """The tries, due time and checkpoint of a FIFO job, whose message cannot be rewritten."""
    return f"fifo:{message_id}", _ONLY_RECORD


def run_once(job_id: str, retry_round: int) -> Key:
    """Which delivery is running a chain step or a scheduled job, or that it has ended.

    `retry_round` counts how often the job has been retried from the failed jobs.
    """
    return f"step:{job_id}", str(retry_round)


# Unique and debounced jobs

UNIQUE_UNSENT_TTL = 5  # Until the job is sent. After that the lock lasts for `unique_for`.
UNIQUE_FREED_TTL = _HOUR
QUEUE_CLEARED_TTL = 365 * _DAY
DEBOUNCE_TTL_AFTER_DUE = _DAY


def unique_lock(digest: str) -> Key:
    """The id of the job that holds a `unique_for` lock, or a mark that the lock was freed."""
    return f"unique:{digest}", _ONLY_RECORD


def queue_cleared(queue: str) -> Key:
    """When this queue, given by its full name, was last cleared."""
    return f"cleared:{queue}", _ONLY_RECORD


def debounce(digest: str) -> Key:
    """The time of the latest dispatch of a debounced job."""
    return f"debounce:{digest}", _ONLY_RECORD


# Middleware

RATE_LIMIT_TTL_AFTER_PERIOD = _DAY
OVERLAP_LOCK_TTL = _DAY


def rate_limit(digest: str) -> Key:
    """The recent starts under a `RateLimited` key, and the start times given to waiting jobs."""
    return f"rate:{digest}", _ONLY_RECORD


def overlap_lock(digest: str) -> Key:
    """The runs that hold the slots of a `WithoutOverlapping` key."""
    return f"overlap:{digest}", _ONLY_RECORD


def exception_throttle(digest: str) -> Key:
    """The count of recent errors for `ThrottlesExceptions`. It lives for the throttle's `per`."""
    return f"throttle:{digest}", _ONLY_RECORD


# Batches. Unless a lifetime is named for it, a record expires at its batch's `expires_at`.

BATCH_TTL = 60 * _DAY
FINISHED_BATCH_TTL = 7 * _DAY  # For a batch that has finished and has no failures to retry.
BATCH_CALLBACKS_TTL = BATCH_TTL + _DAY
BATCH_ID_TTL = BATCH_TTL + FINISHED_BATCH_TTL

BATCH_INDEX_PARTITION = "batches"


def batch(batch_id: str) -> Key:
    """What is known of the batch as a whole, such as whether it is sealed or cancelled."""
    return f"batch:{batch_id}", "header"


def batch_callbacks(batch_id: str) -> Key:
    """The messages of the batch's callback jobs."""
    return f"batch:{batch_id}", "callbacks"


def batch_shard_partition(batch_id: str, number: int) -> str:
    """One of the partitions over which the batch's shards are spread."""
    return f"batch:{batch_id}:{number}"


def batch_shard(batch_id: str, partition_number: int, name: str) -> Key:
    """The states of a few dozen of the batch's members."""
    return batch_shard_partition(batch_id, partition_number), name


def batch_member(job_id: str) -> Key:
    """The shard that holds a member which was added with a key."""
    return f"batch-member:{job_id}", _ONLY_RECORD


def batch_id(digest: str) -> Key:
    """The id of the batch that was created with a key, and when that id was chosen."""
    return f"batch-key:{digest}", _ONLY_RECORD


def batch_index_entry(batch_id: str, created_at: float) -> Key:
    """The batch's id, under a name that makes a scan list the newest batch first."""
    return BATCH_INDEX_PARTITION, f"{10**17 - int(created_at * 1e6):017}:{batch_id}"


# Periodic work

SCHEDULE_TTL_AFTER_NEXT_RUN = 7 * _DAY
SWEEP_LEASE_TTL = _HOUR - 60


def schedule_entry(entry_id: str) -> Key:
    """The last time for which the entry was dispatched, and which process is dispatching it."""
    return f"schedule:{entry_id}", _ONLY_RECORD


def sweep_lease(dead_letter_queue: str) -> Key:
    """The claim of the process that sweeps this dead-letter queue, given by its full name."""
    return f"sweep:{dead_letter_queue}", _ONLY_RECORD


# Operations and the dashboard

CONTROLS_TTL = 10 * 365 * _DAY
HEARTBEAT_TTL = 60
HISTORY_TTL = _DAY + _HOUR

CONTROLS: Key = ("controls", _ONLY_RECORD)
"""The paused queues, and when workers were last told to restart."""

PROBE: Key = ("probe", _ONLY_RECORD)
"""Never written. It is read to find out whether a store that hung is answering again."""


def scan_partition(dead_letter_queue: str) -> str:
    """The scans that hold messages of this queue, by their ids. Each lives for its scan's lease."""
    return f"scans:{dead_letter_queue}"


def heartbeat_partition() -> str:
    """The partition of the heartbeats of this app's workers."""
    return f"workers:{settings.current().prefix}"


def heartbeat(worker_id: str) -> Key:
    """What one worker last reported about itself."""
    return heartbeat_partition(), worker_id


def history_partition(hour: int) -> str:
    """The partition of one hour of history. Hours are counted from 1970."""
    return f"history:{settings.current().prefix}:{hour}"


def history(minute: int) -> Key:
    """All workers' runs in one minute, and the queues' depths. Minutes are counted from 1970."""
    return history_partition(minute // 60), str(minute)
