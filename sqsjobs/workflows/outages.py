"""The store's trouble is not the job's."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqsjobs._util.logs import log
from sqsjobs.errors import SqsJobsError


@contextmanager
def only_logged(consequence: str) -> Iterator[None]:
    """For store calls after a run, which must not change how it ended."""
    try:
        yield
    except SqsJobsError as error:
        log.warning("%s %s", consequence, error)
