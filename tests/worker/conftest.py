from contextlib import closing

import pytest

from tests.worker.fakes import FakeCoordinator, FakeService


@pytest.fixture
def coordinator():
    with closing(FakeCoordinator()) as coordinator:
        yield coordinator


@pytest.fixture
def service(coordinator):
    return FakeService(coordinator)
