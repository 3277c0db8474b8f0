import gc
import os
import signal
import subprocess
import sys
from uuid import uuid4

import pytest

from sqsjobs import connections, dev_server, settings, stores
from sqsjobs._util import clock
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.core.definition import registry
from tests.support import boto_models
from tests.support.site import Site
from tests.support.standin import LOOPBACK_ONLY, StandIn

for name in [name for name in os.environ if name.startswith(("AWS_", "SQSJOBS_"))]:
    del os.environ[name]
os.environ.update(LOOPBACK_ONLY)
os.environ["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
# A shell's background job ignores Ctrl-C, and so would every process that a test sends it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
boto_models.share_between_sessions()

MOTO = """
import gc, sys
gc.set_threshold(100_000)
from sqsjobs.testing.aws import moto_server
with moto_server() as url:
    print(url, flush=True)
    sys.stdin.read()
"""


def pytest_collection_modifyitems(items):
    # These take the longest and mostly wait, so at the end of a run they would leave CPUs idle.
    items.sort(key=lambda item: item.path.parent.name != "workloads")


def pytest_collection_finish():
    # All that the test modules import lives to the end, so no garbage collection need visit it.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch, tmp_path):
    """Each test gets default settings and its own folder, and leaves no job class behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sqsjobs.scheduler.table._entries", {})
    assert not (connections.stand_in or stores.stand_in), "An earlier test left its fake in place."
    classes = dict(registry._classes)
    settings.set_command_line({})
    settings.configure(**dict.fromkeys(settings.Settings._fields))
    yield
    registry._classes = {
        name: cls
        for name, cls in registry._classes.items()
        if name in classes or "<locals>" not in cls.__qualname__
    }
    registry.set_defaults({})
    os.environ.pop(dev_server.INHERITED_VARIABLE, None)
    clock.offset = 0


@pytest.fixture
def sqs():
    """The SQS stand-in, with sparse receives, false empties, lagging counts and FIFO's quota."""
    with StandIn(rough=True) as server:
        # Slow creation would add a second to every test. The tests of provisioning turn it on.
        server.configure(settle_s=0)
        yield server


@pytest.fixture
def smooth_sqs(sqs):
    """For a test that makes receives of its own, or that expects exact counts at once."""
    sqs.configure(rough=False)


@pytest.fixture
def no_long_polls(monkeypatch):
    """This process's polls of SQS return at once. Otherwise each scan ends with a second's wait."""
    receive = SqsConnection.receive

    def receive_at_once(*arguments, wait, **others):
        return receive(*arguments, wait=0, **others)

    monkeypatch.setattr(SqsConnection, "receive", receive_at_once)


@pytest.fixture(scope="session")
def moto_url():
    """moto as a server, for DynamoDB and S3."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", MOTO], **pipes) as server:
        yield server.stdout.readline().strip()
        server.kill()


@pytest.fixture
def site(sqs, tmp_path, monkeypatch):
    """The test app on the SQS stand-in, with a `default` queue and no store."""
    with Site(sqs, tmp_path, monkeypatch.setenv) as site:
        site.provision("default")
        yield site


@pytest.fixture
def stored_site(site, moto_url):
    """The same with a store, on moto's DynamoDB."""
    site.set(SQSJOBS_STORE=f"store-{uuid4()}", AWS_ENDPOINT_URL_DYNAMODB=moto_url)
    site.provision("default")
    return site
