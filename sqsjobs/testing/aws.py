"""moto in place of AWS: inside this process, or as a server on loopback."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from sqsjobs import settings
from sqsjobs._util import clock
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.core.definition import discovery
from sqsjobs.errors import ConfigurationError
from sqsjobs.operations.queues import provision
from sqsjobs.testing.fakes import FakeJobs, recording

try:
    import moto
except ImportError:
    raise ConfigurationError("This needs moto. Install sqsjobs with its [dev] extra.") from None

DUMMY_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def mocked_aws() -> Iterator[FakeJobs]:
    """Run a `with` block on moto, with the app's queues, store and bucket provisioned.

    Inside the block the AWS variables are replaced with dummy ones, and the app's own boto3 calls
    are mocked too.

    Yields:
        The object with which to check and run the jobs that are dispatched.

    Raises:
        ConfigurationError: moto is not installed, or the app cannot be imported.

    Example:
        with mocked_aws() as jobs:
            SendInvoice(order_id=42).dispatch()
            jobs.drain()
    """
    # None undoes a setting, so these three are restored even if they had never been configured.
    before = dict.fromkeys(("connection", "store", "endpoint_url")) | settings.configured()
    without_aws = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with patch.dict(os.environ, without_aws | DUMMY_ENVIRONMENT, clear=True), moto.mock_aws():
        try:
            discovery.load_app()
            settings.configure(connection="sqs", store="", endpoint_url="")
            with recording(SqsConnection()) as jobs, _moto_follows_our_clock():
                list(provision())
                yield jobs
        finally:
            settings.configure(**before)


@contextmanager
def _moto_follows_our_clock() -> Iterator[None]:
    """Make moto's SQS read the clock that `FakeJobs.advance` moves."""
    from moto.sqs import models

    with (
        patch.object(models, "unix_time", clock.now),
        patch.object(models, "unix_time_millis", lambda: clock.now() * 1000),
    ):
        yield


@contextmanager
def moto_server(port: int = 0) -> Iterator[str]:
    """Serve moto on 127.0.0.1 for the length of a `with` block, and yield its URL.

    moto is not thread-safe, so the server handles one call at a time.

    Args:
        port: The port to listen on, or 0 for any free one.

    Raises:
        ConfigurationError: The port cannot be used.
    """
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from moto.sqs.models import Queue
    from werkzeug.serving import make_server

    app = DomainDispatcherApplication(create_backend_app)
    call_lock = threading.Lock()

    def one_call_at_a_time(environ: dict[str, Any], start_response: Any) -> list[bytes]:
        with call_lock:
            return list(app(environ, start_response))

    def wait_without_lock(queue: Queue, timeout: int) -> None:
        # A long poll that kept the lock while it waited would hold up every other call.
        call_lock.release()
        time.sleep(0.05)
        call_lock.acquire()

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on port {port}: {error.strerror}.") from None
    with listener, patch.object(Queue, "wait_for_messages", wait_without_lock):
        server = make_server(
            "127.0.0.1", port, one_call_at_a_time, threaded=True, fd=listener.fileno()
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.shutdown()
