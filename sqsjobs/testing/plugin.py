"""The pytest fixtures."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from sqsjobs import testing


@pytest.fixture
def jobs() -> Iterator[testing.FakeJobs]:
    """Catch every dispatch in memory, to assert on or to run."""
    with testing.fake() as fake:
        yield fake


@pytest.fixture
def aws_jobs() -> Iterator[testing.FakeJobs]:
    """The same, on moto: the app's queues and store exist, and boto3 is mocked."""
    with testing.mocked_aws() as mocked:
        yield mocked
