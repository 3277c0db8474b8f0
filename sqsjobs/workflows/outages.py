"""The store's trouble is not the job's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

from sqsjobs._util.logs import log
from sqsjobs.core.execute.control_flow import Wait
from sqsjobs.errors import SqsJobsError, Unavailable


@contextmanager
def waiting_out() -> Iterator[None]:
    """For store calls before a run: in an outage the job waits, and spends no try."""
    try:
        yield
    except Unavailable as error:
        log.warning("The job waits for the store. %s", error)
        raise Wait(random.uniform(2, 10)) from None


@contextmanager
def only_logged(consequence: str) -> Iterator[None]:
    """For store calls after a run, which must not change how it ended."""
    try:
        yield
    except SqsJobsError as error:
        log.warning("%s %s", consequence, error)
