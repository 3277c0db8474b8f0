from contextlib import contextmanager, suppress

import pytest

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
on_both = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


class Abort(Exception):
    pass


@contextmanager
def rolled_back(transaction):
    with suppress(Abort), transaction:
        yield
        raise Abort


def queued(sqs, queue="default"):
    """The keys of the test app's jobs that are on the queue."""
    return [body["data"]["key"] for body in sqs.bodies(queue)]


def caught(jobs):
    return [job.key for job in jobs.dispatched()]
