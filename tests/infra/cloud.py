"""One address for all of AWS, which notes each call in IAM's terms.

SQS is the stand-in, DynamoDB and S3 are moto, and Lambda's settings are kept here.
"""

import json
import re
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

ACCOUNT, REGION = "123456789012", "us-east-1"

S3_ACTIONS = {
    ("GET", "object"): "GetObject",
    ("PUT", "object"): "PutObject",
    ("GET", "lifecycle"): "GetLifecycleConfiguration",
    ("PUT", "lifecycle"): "PutLifecycleConfiguration",
    ("PUT", ""): "CreateBucket",
}
LAMBDA_SETTINGS = {
    "configuration": "Configuration",
    "recursion-config": "RecursionConfig",
    "concurrency": "Concurrency",
}


class Call(NamedTuple):
    caller: str  # its access key id
    action: str
    resource: str


def arn(service, resource):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


class Cloud:
    def __init__(self, sqs_url, moto_url):
        self._servers = {"sqs": sqs_url, "dynamodb": moto_url, "s3": moto_url}
        self.calls, self.denied = set(), set()
        self.mappings, self.function = [], {}
        self.account_concurrency = 1000

    def add_function(self, name, queues):
        """With the settings that the templates give it, and a maximum concurrency of 20."""
        environment = {"Variables": {"SQSJOBS_PARTIAL_BATCH": "true", "PASSWORD": "hunter2"}}
        self.function = {"FunctionName": name, "Timeout": 120, "Environment": environment}
        self.function["RecursiveLoop"] = "Allow"
        for queue in queues:
            mapping = {
                "UUID": f"mapping-{len(self.mappings)}",
                "EventSourceArn": arn("sqs", queue),
                "FunctionArn": arn("lambda", f"function:{name}"),
                "BatchSize": 1 if queue.endswith(".fifo") else 10,
                "FunctionResponseTypes": ["ReportBatchItemFailures"],
                "ScalingConfig": {"MaximumConcurrency": 20},
            }
            self.mappings.append(mapping)

    def __call__(self, method, path, headers, body):
        scope = re.search(r"Credential=(\w+)/\d+/[\w-]+/(\w+)/", headers["Authorization"])
        caller, service = scope.groups()
        needs = list(NEEDS[service](method, urlsplit(path), headers, body))
        self.calls |= {Call(caller, f"{service}:{action}", where) for action, where in needs}
        if self.denied & {action for action, _ in needs}:
            return 403, {"X-Amzn-ErrorType": "AccessDeniedException"}, {}
        if service == "lambda":
            return 200, {}, self._lambda(method, urlsplit(path), body)
        server = HTTPConnection(urlsplit(self._servers[service]).netloc, timeout=60)
        server.request(method, path, body, dict(headers))
        with server.getresponse() as reply:
            framing = "content-length", "connection", "transfer-encoding"
            kept = {
                name: value for name, value in reply.getheaders() if name.lower() not in framing
            }
            answer = reply.status, kept, reply.read()
        server.close()
        return answer

    def _lambda(self, method, url, body):
        changes = json.loads(body or "{}")
        if "/account-settings" in url.path:
            return {"AccountLimit": {"UnreservedConcurrentExecutions": self.account_concurrency}}
        if "/functions/" in url.path:
            self.function |= changes
            return self.function  # botocore takes from it the fields of the call it made
        if method == "PUT":
            [mapping] = [each for each in self.mappings if url.path.endswith(each["UUID"])]
            mapping |= changes
            return mapping
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        found = [
            each for each in self.mappings if each["EventSourceArn"] == query["EventSourceArn"]
        ]
        # Lambda may answer with an empty page, so this always does at first.
        return {"EventSourceMappings": found} if "Marker" in query else {"NextMarker": "more"}


def _sqs_needs(method, url, headers, body):
    request = json.loads(body)
    action = headers["X-Amz-Target"].partition(".")[2].removesuffix("Batch")
    if action == "ListQueues":
        yield action, "*"
    else:
        queue = request.get("QueueName") or request["QueueUrl"].rpartition("/")[2]
        yield action, arn("sqs", queue)


def _dynamodb_needs(method, url, headers, body):
    request, action = json.loads(body), headers["X-Amz-Target"].partition(".")[2]
    yield action, arn("dynamodb", f"table/{request['TableName']}")


def _s3_needs(method, url, headers, body):
    path = unquote(url.path).strip("/")
    yield S3_ACTIONS[method, "object" if "/" in path else url.query], f"arn:aws:s3:::{path}"
    if source := headers["x-amz-copy-source"]:
        yield "GetObject", f"arn:aws:s3:::{unquote(source)}"


def _lambda_needs(method, url, headers, body):
    if found := re.search(r"/functions/(?:.*function:)?([\w-]+).*/(.+)", unquote(url.path)):
        action = f"{method.title()}Function{LAMBDA_SETTINGS[found[2]]}"
        yield action, arn("lambda", f"function:{found[1]}")
    elif "/account-settings" in url.path:
        yield "GetAccountSettings", "*"
    else:
        yield "ListEventSourceMappings" if method == "GET" else "UpdateEventSourceMapping", "*"


NEEDS = {"sqs": _sqs_needs, "dynamodb": _dynamodb_needs, "s3": _s3_needs, "lambda": _lambda_needs}
