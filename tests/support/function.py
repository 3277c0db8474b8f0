"""A Lambda function under the real `awslambdaric`, with the Runtime API and the SQS poller here."""

import json
import os
import queue
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from sqsjobs.testing import receive_lambda_event
from tests.support.python import start as start_python


class Function:
    def __init__(self, sqs, folder, timeout=60, partial_batch=True, environment=(), python=()):
        self.sqs, self.timeout, self.partial_batch = sqs, timeout, partial_batch
        self.log, self.environment = folder / "lambda.log", dict(environment)
        self.python = python
        self.replies = []
        self.request_ids = []
        self.process = self._poller = None
        self._stopped = threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stopped.set()
        if self._poller:
            self._poller.join()
        self._shut_down()

    def invoke(self, event):
        """The handler's answer, or Lambda's account of its error."""
        if not self.process:
            self._cold_start()
        self._events.put(event)
        self._taken.get(timeout=60)
        try:
            reply = self._replies.get(timeout=self.timeout)
        except queue.Empty:
            self._shut_down()
            reply = {"errorType": "Sandbox.Timedout"}
        self.replies.append(reply)
        return reply

    def poll(self, queue="default", wait=1, limit=10):
        """One turn of the event source mapping. Returns the reply, or None if nothing came."""
        event = receive_lambda_event(queue, wait=wait, limit=limit)
        records = event["Records"]
        # As in a batching window, further receives fill the event when SQS gives only a few.
        for _ in range(limit):
            if len(records) == limit or not self.sqs.depth(queue)["visible"]:
                break
            records += receive_lambda_event(queue, limit=limit - len(records))["Records"]
        if not records:
            return None
        reply = self.invoke(event)
        if "errorType" not in reply:
            named = reply["batchItemFailures"] if self.partial_batch else []
            for record in records:
                if {"itemIdentifier": record["messageId"]} not in named:
                    self.sqs.call("DeleteMessage", queue, ReceiptHandle=record["receiptHandle"])
        return reply

    def keep_polling(self, *queues):
        def run():
            while not self._stopped.wait(0.05):
                for name in queues or ["default"]:
                    if self.sqs.depth(name)["visible"]:  # This is far cheaper than a receive.
                        self.poll(name, wait=0)

        self._poller = threading.Thread(target=run)
        self._poller.start()
        return self

    def _cold_start(self):
        events, taken, replies = self._events, self._taken, self._replies = [
            queue.SimpleQueue() for _ in range(3)
        ]
        timeout = self.timeout
        request_ids = self.request_ids

        class RuntimeApi(BaseHTTPRequestHandler):
            def do_GET(self):
                if (event := events.get()) is None:
                    return
                request_ids.append(str(uuid4()))
                headers = {
                    "Lambda-Runtime-Aws-Request-Id": request_ids[-1],
                    "Lambda-Runtime-Deadline-Ms": int((time.time() + timeout) * 1000),
                    "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:1:function:f",
                    "Lambda-Runtime-Trace-Id": f"Root={uuid4()}",
                    "Content-Type": "application/json",
                }
                taken.put(True)
                self.answer(200, json.dumps(event).encode(), headers)

            def do_POST(self):
                replies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                if "/init/" in self.path:
                    taken.put(True)
                self.answer(202, b"{}", {})

            def answer(self, status, body, headers):
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApi)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        variables = {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._server.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": "f",
            "_HANDLER": "sqsjobs.aws_lambda.handler",
            "SQSJOBS_PARTIAL_BATCH": str(self.partial_batch),
        }
        arguments = ["-m", "awslambdaric", "sqsjobs.aws_lambda.handler"]
        environment = os.environ | variables | self.environment
        with self.log.open("ab") as output:
            options = {"env": environment, "stdout": output, "stderr": output}
            if self.python:
                self.process = subprocess.Popen([*self.python, *arguments], **options)
            else:
                self.process = start_python(*arguments, **options)

    def _shut_down(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
            self._events.put(None)
            self._server.shutdown()
            self._server.server_close()
