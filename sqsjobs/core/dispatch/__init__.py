"""The way from a job to a message on its queue.

`prepare` checks, encodes and addresses a job, which gives a `PreparedJob`. If the caller is in a
database transaction, `transactions` holds it until the commit. Then `send` queues one prepared job,
and `bulk` queues many.
"""
