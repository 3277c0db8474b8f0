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
from sqsjobs.testing.fakes import FakeJobs, watching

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
    """`mock_aws`, with the app's queues, store and bucket provisioned on it."""
    before = dict.fromkeys(("connection", "store", "endpoint_url")) | settings.configured()
    harmless = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with patch.dict(os.environ, harmless | DUMMY_ENVIRONMENT, clear=True), moto.mock_aws():
        try:
            discovery.load_app()
            settings.configure(connection="sqs", store="", endpoint_url="")
            with watching(SqsConnection()) as jobs, _moto_follows_our_clock():
                list(provision())
                yield jobs
        finally:
            settings.configure(**before)


@contextmanager
def _moto_follows_our_clock() -> Iterator[None]:
    from moto.sqs import models

    with (
        patch.object(models, "unix_time", clock.now),
        patch.object(models, "unix_time_millis", lambda: clock.now() * 1000),
    ):
        yield


@contextmanager
def moto_server(port: int = 0) -> Iterator[str]:
    """Yields the URL. moto is not thread-safe, so its calls take turns."""
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from moto.sqs.models import Queue
    from werkzeug.serving import make_server

    app, turn = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def serialized(environ: dict[str, Any], start_response: Any) -> list[bytes]:
        with turn:
            return list(app(environ, start_response))

    def wait_out_of_turn(queue: Queue, timeout: int) -> None:
        turn.release()  # or one long poll would hold up every other call
        time.sleep(0.05)
        turn.acquire()

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on port {port}: {error.strerror}.") from None
    with listener, patch.object(Queue, "wait_for_messages", wait_out_of_turn):
        server = make_server("127.0.0.1", port, serialized, threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.shutdown()
