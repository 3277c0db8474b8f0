"""Batches: jobs that run side by side and are counted, with callback jobs for the end.

How a batch knows that it has finished: there is no counter and no coordinator. The store holds the
state of each member, such as queued or done, a few dozen members to a record. Those records are the
batch's shards. A batch has finished when it is sealed, which means that its loader has added all
that it will, and no shard has a member that is still pending. Two things check this: sealing, and
each member that ends and leaves its own shard with nothing pending. Whichever check finds nothing
pending anywhere writes `finished_at` to the batch's record, with a conditional write that only one
can win, and then sends the callbacks. A member may add jobs to a sealed batch. It enters them in
the shards before it is marked as ended itself, so the batch never looks finished in between.

- `batch.py` has `Batch`, through which users read, grow and cancel a batch.
- `record.py` has the one record about the batch as a whole, and `shards.py` the members' states.
- `message_state.py` has what a member's message carries.
- `loading.py` sends new members and enters them in the shards.
- `members.py` is the extension that marks each member as it ends.
- `completion.py` makes the check described above, and sends the callbacks.
"""

from sqsjobs.workflows.batches.batch import Batch, BatchNotFound, BatchStatus

__all__ = ["Batch", "BatchNotFound", "BatchStatus"]
