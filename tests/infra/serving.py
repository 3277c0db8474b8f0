"""A small HTTP server on loopback, for the fakes in this folder."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer, tls=None):
    """Yields its URL. `answer(method, path, headers, body)` gives the status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # or botocore waits a second for 100 Continue
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(ConnectionError):  # a client may be killed at any time
                super().handle()

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, reply = answer(self.command, self.path, self.headers, body)
            reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(reply)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

        do_PUT = do_POST = do_DELETE = do_HEAD = do_CONNECT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
