"""The integrations with Django and SQLAlchemy. Neither library is imported unless it is used.

Each integration registers three separate things when the user sets it up:

- a `TransactionSupport` (its `transactions.py`), which makes a dispatch wait for the commit;
- an `Extension`, which looks after database connections or sessions around each run;
- its databases (its `outbox.py`), in which workers look for jobs that were left behind.

What they share is here: `deferred.py` and `outbox/` send a transaction's jobs, and `refs.py` and
`model_loading.py` let a job have a database row as a field.
"""
