"""The long-poll worker: one asyncio supervisor that runs no job, and its runners.

A message passes through `intake` (polls), `backlog` (waits its turn) and `pool` (runs), and is
in `leases` from its receive until its delete. `supervisor` joins them.
"""
