"""What the messages of a batch's jobs carry."""

from sqsjobs.core.message.envelope import MessageState
from sqsjobs.core.stored_names import stored_names


class BatchReference(MessageState):
    """Names a batch. A callback job has only this: it can read the batch, but is not a member."""

    uses_key = "batch"
    model_config = stored_names(
        batch_id="id", shard_expires_at="until", shard="page", member_id="seat"
    )

    batch_id: str


class Membership(BatchReference):
    """Also says where in the batch's shards the job is counted."""

    shard_expires_at: float
    shard: str
    member_id: str
    # When this member, or the one that added it, was last retried from the failed jobs.
    retried_at: float = 0
    # 0 for a member that a loader added, and otherwise one more than the member that added it.
    depth: int = 0
