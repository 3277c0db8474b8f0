"""Chains, batches, and unique and debounced jobs.

- `plans.py` has `chain()` and `batch()`, which describe a workflow and dispatch it.
- `steps.py` has `step()`, and decides where each job of a workflow goes.
- `saved_jobs.py` keeps a job as JSON until a worker sends it.
- `chains.py` and `batches/` move a workflow on as its jobs end.
- `unique.py` and `debounce.py` drop repeated dispatches.
"""

from sqsjobs.workflows.batches import Batch, BatchNotFound, BatchStatus
from sqsjobs.workflows.plans import batch, chain
from sqsjobs.workflows.steps import step

__all__ = ["Batch", "BatchNotFound", "BatchStatus", "batch", "chain", "step"]
