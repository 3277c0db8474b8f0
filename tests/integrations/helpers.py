from contextlib import contextmanager, suppress
from unittest.mock import patch

import pytest

from sqsjobs.contrib.outbox.relay import relays
from sqsjobs.contrib.outbox.sender import Sender
from tests.backends.servers import sql

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
on_both = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


class Abort(Exception):
    pass


@contextmanager
def rolled_back(transaction):
    with suppress(Abort), transaction:
        yield
        raise Abort


def left_behind():
    """In this block the producer sends no row, as if it had died just after each commit."""
    return patch.object(Sender, "send")


def waiting(url):
    return sql(url, "SELECT count(*) FROM sqsjobs_outbox")[0][0]


def relay_once():
    """Do in this process what `sqsjobs relay --once` does. Returns how many rows were sent."""
    return sum(relay.run(lambda: False).sent for relay in relays())


def queued(sqs, queue="default"):
    """The keys of the test app's jobs that are on the queue."""
    return [body["data"]["key"] for body in sqs.bodies(queue)]


def caught(jobs):
    return [job.key for job in jobs.dispatched()]
