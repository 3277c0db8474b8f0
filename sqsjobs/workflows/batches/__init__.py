"""Batches: jobs that run side by side and are counted, with callback jobs for the end.

How a batch knows that it has finished: there is no counter and no coordinator. The store holds the
state of each member, such as queued or done, a few dozen members to a record. Those records are the
batch's shards. The code that creates a batch and adds its first members is its loader, and it seals
the batch when it has added them all. A batch has finished when it is sealed, and no shard has a
member that is still pending.

That is checked on sealing, when a member ends and leaves its own shard with nothing pending, and
when a member ends that its shard did not list as pending, such as one retried after a failure.
Whichever check finds nothing pending anywhere writes `finished_at` to the batch's record, and then
sends the callbacks. Each is triggered only once, because the same conditional write moves its name
out of `callbacks_never_yet_due`. A member may add jobs to a sealed batch. It records them in the
shards before it is marked as ended itself, so the batch never looks finished in between.

- `batch.py` has `Batch`, through which users read, grow and cancel a batch.
- `record.py` has the one record about the batch as a whole, and `shards.py` the members' states.
- `message_state.py` has what a member's message carries.
- `loading.py` sends new members and records them in the shards.
- `members.py` is the extension that marks each member as it ends.
- `completion.py` makes the check described above, and sends the callbacks.
"""

from sqsjobs.workflows.batches.batch import Batch, BatchNotFound, BatchStatus

__all__ = ["Batch", "BatchNotFound", "BatchStatus"]
