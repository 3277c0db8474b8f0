"""Chains, batches, and unique and debounced jobs."""

from sqsjobs.workflows.batches import Batch, BatchNotFound, BatchStatus
from sqsjobs.workflows.plans import batch, chain
from sqsjobs.workflows.steps import step

__all__ = ["Batch", "BatchNotFound", "BatchStatus", "batch", "chain", "step"]
