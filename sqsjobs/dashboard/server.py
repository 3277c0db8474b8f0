"""Serving the dashboard on loopback, for `sqsjobs dashboard` and `sqsjobs dev`."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqsjobs.dashboard.app import create_app
from sqsjobs.errors import ConfigurationError

try:
    import uvicorn
except ModuleNotFoundError as error:
    raise ConfigurationError(f"{error}. Install sqsjobs with its [dashboard] extra.") from None


@contextmanager
def in_background(port: int, queues: Sequence[str] = ()) -> Iterator[str]:
    """Serve the dashboard on 127.0.0.1, with no login, and yield its address.

    Args:
        port: The port to listen on. 0 picks a free one.
        queues: As for `create_app`.

    Raises:
        ConfigurationError: The port cannot be used.
    """
    app = create_app(authorize=lambda request: True, queues=queues)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        raise ConfigurationError(f"Cannot listen on port {port}. Choose another --port.") from None
    # Without this, Nagle's algorithm delays each reply by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()  # This lets a retry that is under way finish.
