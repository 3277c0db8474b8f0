"""A faulty TCP proxy, to put in front of Redis, PostgreSQL or moto's DynamoDB."""

import random
import re
import socket
import struct
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from tests.support.ledger import note

ROUND_TRIPS_PER_CALL = 4  # This is a rough figure, which includes connecting.
JOB_KEY = re.compile(rb"job-\d+")

_POSTGRES_FIELDS = b"SFATAL\0C53100\0Mcould not write to file: No space left on device\0\0"
ERROR_REPLIES = {
    "redis": b"-MISCONF Redis is unable to persist to disk.\r\n",
    "postgresql": b"E" + struct.pack("!I", len(_POSTGRES_FIELDS) + 4) + _POSTGRES_FIELDS,
    "http": b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
}


class Proxy(ThreadingTCPServer):
    """Listens at `url`, and passes everything on to the server until it is told otherwise.

    If it `carries_messages`, it writes to the ledger the jobs in each send whose reply it loses.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, server_url, carries_messages=False):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.carries_messages = carries_messages
        self.scheme = urlsplit(server_url).scheme
        self.upstream_port = urlsplit(server_url).port
        self.url = server_url.replace(f":{self.upstream_port}", f":{self.server_address[1]}")
        self.faults = {}
        self.requests_hit = Counter()  # By the name of the fault.
        self._random = random.Random(0)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def configure(self, **faults):
        """Set faults. Those that the SQS stand-in also has mean the same here.

        Args:
            down: Drop every connection.
            hanging: Accept requests and never answer them.
            refusing: Answer requests with the server's own kind of error.
            error_rate: The share of calls that are cut off before they reach the server.
            lost_reply_rate: The share of calls that are cut off after they have reached it.
        """
        self.faults |= faults

    def has(self, fault):
        if self.faults.get(fault):
            self.requests_hit[fault] += 1
            return True
        return False

    def happens(self, rate):
        return self._random.random() < self.faults.get(rate, 0) / ROUND_TRIPS_PER_CALL


class _Connection(BaseRequestHandler):
    def handle(self):
        # A PostgreSQL transaction sends its jobs a few requests before the commit.
        self.recent_requests = deque(maxlen=ROUND_TRIPS_PER_CALL if self.is_postgres else 1)
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            self.upstream = upstream
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            arguments = [upstream, self.pass_on_reply]
            replies = threading.Thread(target=self.relay, args=arguments, daemon=True)
            replies.start()
            self.relay(self.request, self.pass_on_request)
            replies.join()

    @property
    def is_postgres(self):
        return self.server.scheme == "postgresql"

    def relay(self, source, pass_on):
        """Give `pass_on` all that arrives until it returns False, and then close both ends."""
        with suppress(OSError):
            while True:
                data = source.recv(65_536)
                if not data or not pass_on(data):
                    break
        for end in (self.request, self.upstream):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def pass_on_request(self, data):
        proxy = self.server
        if proxy.has("down") or proxy.happens("error_rate"):
            return False
        if proxy.has("hanging"):
            while proxy.faults["hanging"]:
                time.sleep(0.05)
            return False
        # A Redis whose disk is full still lets clients connect, and refuses only their scripts.
        can_be_refused = proxy.scheme != "redis" or b"EVAL" in data
        if can_be_refused and proxy.has("refusing"):
            self.request.sendall(ERROR_REPLIES[proxy.scheme])
            return False
        self.recent_requests.append(data)
        self.upstream.sendall(data)
        return True

    def pass_on_reply(self, data):
        if self.server.has("down") or self.server.happens("lost_reply_rate"):
            self.note_lost_reply()
            return False
        self.request.sendall(data)
        return True

    def note_lost_reply(self):
        if self.server.carries_messages:
            for key in set(JOB_KEY.findall(b" ".join(self.recent_requests.copy()))):
                note("reply lost", key.decode())
