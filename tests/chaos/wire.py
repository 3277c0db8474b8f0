"""A faulty network in front of a database or Redis server, steered like the SQS stand-in."""

import random
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

TRIPS = 4  # about how many round trips one call takes, connecting included


class Wire(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Splice)
        self.upstream = urlsplit(url).port
        self.url = url.replace(f":{self.upstream}", f":{self.server_address[1]}")
        self.faults, self._chance = {}, random.Random(0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def configure(self, **faults):
        self.faults |= faults

    def breaks(self, rate):
        return self.faults.get("down") or self._chance.random() < self.faults.get(rate, 0) / TRIPS


class _Splice(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            back = (upstream, self.request, "lost_reply_rate")
            replies = threading.Thread(target=self.pump, args=back, daemon=True)
            replies.start()
            self.pump(self.request, upstream, "error_rate")
            replies.join()

    def pump(self, source, target, rate):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65_536)) and not self.server.breaks(rate):
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
