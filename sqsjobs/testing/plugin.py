"""The pytest fixtures."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from sqsjobs import testing


@pytest.fixture
def jobs() -> Iterator[testing.FakeJobs]:
    """Keep every dispatched job in memory, to check or to run. See `sqsjobs.testing.fake`."""
    with testing.fake() as fake:
        yield fake


@pytest.fixture
def aws_jobs() -> Iterator[testing.FakeJobs]:
    """Like `jobs`, but on moto, with boto3 mocked. See `sqsjobs.testing.mocked_aws`."""
    with testing.mocked_aws() as mocked:
        yield mocked
