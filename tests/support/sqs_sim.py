#!/usr/bin/env python3
"""A fast, strict SQS stand-in on loopback, for benchmarks and fault drills. Standard library only.

    python sqs_sim.py --port 9324 --latency-ms 10      # --port 0 picks one; the URL is printed
    python sqs_sim.py --rough                          # or only some: --rough sparse settle_s=0.2
    export AWS_ENDPOINT_URL=http://127.0.0.1:9324      # or AWS_ENDPOINT_URL_SQS

It speaks SQS's JSON protocol, checks no signature, and enforces the limits that SQS documents
(sizes, batches, delays, the 12 hour lease, FIFO order and deduplication, redrive). Every call
costs O(log n) at any queue depth. Like SQS, it finishes a long poll whose client has gone away, and
it answers a delete with an outdated receipt handle with success while deleting nothing.

Control, as plain HTTP with JSON bodies:

    GET  /_stats     calls by action, billed requests (one per 64 KiB), message counts, the times
                     of the first receive and the first and last delete, and each queue's depth
    POST /_reset     zero the counters
    POST /_config    set any of:
                       latency_ms      added to every reply
                       error_rate      share of calls answered with a 500, nothing done
                       lost_reply_rate share of calls carried out, the connection then dropped
                       entry_fail_rate share of batch entries reported under "Failed" (HTTP 200)
                       duplicate_rate  share of standard-queue sends stored twice
                       down            true: drop every connection
                       deny            actions to refuse, as "SendMessage" or "SendMessage:QUEUE"
                     and the rough behaviour that SQS documents without saying how often it happens:
                       rough           true sets all that follow to our own rates; false turns them
                                       off. Any that the same request names keep the value given
                       sparse          the most messages that one receive gives, on a standard queue
                                       with fewer than 1,000
                       false_empty_rate share of receives that wait 1 s or less and find nothing
                       count_lag_s     the age of the counts in GetQueueAttributes
                       settle_s        how long a new queue, or a changed attribute, takes to show
                       fifo_calls      calls a second for each action on a FIFO queue, unless it is
                                       in high-throughput mode
    POST /_expire    end every delay and lease now
    POST /_peek      {"queue": NAME}: its messages, without receiving them
"""

from __future__ import annotations

import argparse
import asyncio
import base64
import hashlib
import heapq
import itertools
import json
import random
import re
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

ACCOUNT = "123456789012"
MAX_BYTES = 1_048_576
MAX_DELAY = 900
MAX_LEASE = 43_200
DEDUP_WINDOW = 300
BILLING_CHUNK = 65_536
SPARSE_BELOW = 1_000
ROUGH = {"sparse": 3, "false_empty_rate": 0.02, "count_lag_s": 5, "settle_s": 1, "fifo_calls": 300}
FORBIDDEN_TEXT = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
QUEUE_NAME = re.compile(r"[A-Za-z0-9_-]+(\.fifo)?")
ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")
GROUP_ID = re.compile(r"[!-~]{1,128}")
QUERY_CODES = {
    "QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    "EmptyBatchRequest": "AWS.SimpleQueueService.EmptyBatchRequest",
    "BatchRequestTooLong": "AWS.SimpleQueueService.BatchRequestTooLong",
    "BatchEntryIdsNotDistinct": "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
    "InvalidBatchEntryId": "AWS.SimpleQueueService.InvalidBatchEntryId",
    "TooManyEntriesInBatchRequest": "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
    "UnsupportedOperation": "AWS.SimpleQueueService.UnsupportedOperation",
}


class SqsError(Exception):
    def __init__(self, code: str, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.code, self.text, self.status = code, text, status


def bounded(name: str, value: Any, low: int, high: int) -> int:
    if not low <= int(value) <= high:
        raise SqsError("InvalidParameterValue", f"{name} is {value}; it must be {low} to {high}.")
    return int(value)


def message_size(request: Json) -> int:
    size = len(request.get("MessageBody", "").encode(errors="replace"))
    for name, attribute in request.get("MessageAttributes", {}).items():
        value = attribute.get("StringValue", "").encode(errors="replace")
        value = value or base64.b64decode(attribute.get("BinaryValue", ""))
        size += len(name) + len(attribute["DataType"]) + len(value)
    return size


@dataclass(slots=True)
class Message:
    id: str
    body: str
    md5: str
    attributes: Json
    system: dict[str, str]
    receives: int = 0
    received_at: float = 0.0
    visible_at: float = 0.0
    turn: int = 0  # tells a queue's current heap entry for this message from outdated ones
    hidden: bool = False


@dataclass
class Queue:
    name: str
    url: str
    settings: dict[str, str]
    tags: dict[str, str] = field(default_factory=dict)
    messages: dict[str, Message] = field(default_factory=dict)
    ready: deque[Message] = field(default_factory=deque)
    timers: list[tuple[float, int, Message]] = field(default_factory=list)
    groups: dict[str, dict[str, Message]] = field(default_factory=dict)
    open_groups: dict[str, None] = field(default_factory=dict)
    leased: Counter[str] = field(default_factory=Counter)
    seen: dict[str, tuple[float, str]] = field(default_factory=dict)
    waiters: deque[asyncio.Future[None]] = field(default_factory=deque)
    turns: itertools.count[int] = field(default_factory=lambda: itertools.count(1))
    created_at: float = field(default_factory=time.time)
    changed_at: float = 0.0
    old_settings: dict[str, str] = field(default_factory=dict)
    depths: deque[tuple[float, dict[str, int]]] = field(default_factory=lambda: deque(maxlen=600))
    quota: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def fifo(self) -> bool:
        return self.name.endswith(".fifo")

    def add(self, message: Message, delay: float) -> None:
        self.messages[message.id] = message
        if self.fifo:
            self.groups.setdefault(message.system["MessageGroupId"], {})[message.id] = message
        if delay:
            self.hide(message, delay)
        else:
            self.offer(message)
        self.wake()

    def hide(self, message: Message, seconds: float) -> None:
        message.hidden, message.turn = True, next(self.turns)
        message.visible_at = time.time() + seconds
        heapq.heappush(self.timers, (message.visible_at, message.turn, message))

    def offer(self, message: Message) -> None:
        if self.fifo:
            self.reopen(message.system["MessageGroupId"])
        else:
            self.ready.append(message)

    def reopen(self, group: str) -> None:
        if self.groups.get(group) and not self.leased[group]:
            self.open_groups[group] = None

    def unhide(self, message: Message) -> None:
        if self.fifo and message.hidden and message.received_at:
            self.leased[message.system["MessageGroupId"]] -= 1
        message.hidden, message.turn = False, 0

    def remove(self, message: Message) -> None:
        del self.messages[message.id]
        self.unhide(message)
        if self.fifo:
            group = message.system["MessageGroupId"]
            del self.groups[group][message.id]
            self.reopen(group)
            self.wake()

    def run_timers(self, now: float) -> None:
        while self.timers and self.timers[0][0] <= now:
            _, turn, message = heapq.heappop(self.timers)
            if message.turn == turn:
                self.unhide(message)
                self.offer(message)

    def candidates(self, limit: int) -> list[Message]:
        found: list[Message] = []
        while self.ready and len(found) < limit:
            message = self.ready.popleft()
            if self.messages.get(message.id) is message:
                found.append(message)
        while self.open_groups and len(found) < limit:
            group = next(iter(self.open_groups))
            del self.open_groups[group]
            visible = itertools.takewhile(lambda m: not m.hidden, self.groups[group].values())
            found.extend(itertools.islice(visible, limit - len(found)))
        return found

    def wake(self) -> None:
        while self.waiters:
            waiter = self.waiters.popleft()
            if not waiter.done():
                waiter.set_result(None)
                return

    def depth(self) -> dict[str, int]:
        self.run_timers(time.time())
        hidden = [m for _, turn, m in self.timers if m.turn == turn]
        in_flight = sum(1 for m in hidden if m.received_at)
        return {
            "visible": len(self.messages) - len(hidden),
            "in_flight": in_flight,
            "delayed": len(hidden) - in_flight,
        }

    def deduplication_key(self, group: str, deduplication_id: str) -> str:
        if self.settings.get("DeduplicationScope") == "messageGroup":
            return f"{group} {deduplication_id}"
        return deduplication_id


class Sqs:
    """The service: one method for each action, named as the action is."""

    def __init__(self, endpoint: str, region: str) -> None:
        self.endpoint, self.region = endpoint, region
        self.queues: dict[str, Queue] = {}
        self.config: Json = {}
        self.random = random.Random(0)
        self.sequence = itertools.count(10**19)
        self.reset()

    def reset(self) -> None:
        self.calls: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.times: dict[str, float] = {}

    def happens(self, rate: str) -> bool:
        return bool(self.config.get(rate)) and self.random.random() < self.config[rate]

    def queue(self, request: Json) -> Queue:
        name = request.get("QueueName") or request.get("QueueUrl", "").rsplit("/", 1)[-1]
        if name not in self.queues or self.is_settling(self.queues[name].created_at):
            raise SqsError("QueueDoesNotExist", "The specified queue does not exist.")
        return self.queues[name]

    def is_settling(self, since: float) -> bool:
        return time.time() - since < self.config.get("settle_s", 0)

    def reported_depth(self, queue: Queue) -> dict[str, int]:
        lag = self.config.get("count_lag_s")
        if not lag:
            return queue.depth()
        old = (depth for at, depth in reversed(queue.depths) if at <= time.time() - lag)
        return next(old, {"visible": 0, "in_flight": 0, "delayed": 0})

    async def sample_depths(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            for queue in self.queues.values() if self.config.get("count_lag_s") else ():
                queue.depths.append((time.time(), queue.depth()))

    def spend_quota(self, name: str, action: str) -> None:
        """Throttle a FIFO queue's calls, with a token bucket for each kind of action."""
        queue, rate = self.queues.get(name), self.config.get("fifo_calls")
        if not (rate and queue and queue.fifo and "Message" in action):
            return
        if queue.settings.get("FifoThroughputLimit") == "perMessageGroupId":
            return
        kind, now = action.removesuffix("Batch"), time.time()
        left, at = queue.quota.get(kind, (rate, now))
        left = min(left + (now - at) * rate, rate)
        queue.quota[kind] = left - (left >= 1), now
        if left < 1:
            raise SqsError("RequestThrottled", "Request is throttled.", 403)

    def arn(self, queue: Queue) -> str:
        return f"arn:aws:sqs:{self.region}:{ACCOUNT}:{queue.name}"

    def redrive(self, settings: dict[str, str]) -> tuple[Queue | None, int]:
        if not settings.get("RedrivePolicy"):
            return None, 0
        policy = json.loads(settings["RedrivePolicy"])
        target = self.queues.get(policy["deadLetterTargetArn"].rsplit(":", 1)[-1])
        return target, bounded("maxReceiveCount", policy["maxReceiveCount"], 1, 1000)

    def check_settings(self, name: str, settings: dict[str, str]) -> None:
        target, _ = self.redrive(settings)
        if settings.get("RedrivePolicy") and not (target and target.fifo == name.endswith(".fifo")):
            raise SqsError("InvalidParameterValue", "No dead-letter queue of this queue's type.")
        limit_is_per_group = settings.get("FifoThroughputLimit") == "perMessageGroupId"
        if limit_is_per_group and settings.get("DeduplicationScope") != "messageGroup":
            raise SqsError("InvalidAttributeValue", "perMessageGroupId needs messageGroup.")

    def CreateQueue(self, request: Json) -> Json:
        name, settings = request["QueueName"], request.get("Attributes", {})
        fifo = settings.get("FifoQueue") == "true"
        if len(name) > 80 or not QUEUE_NAME.fullmatch(name) or fifo != name.endswith(".fifo"):
            raise SqsError("InvalidParameterValue", f"{name!r} is no valid name for this queue.")
        self.check_settings(name, settings)
        defaults = {
            "VisibilityTimeout": "30",
            "DelaySeconds": "0",
            "ReceiveMessageWaitTimeSeconds": "0",
            "MaximumMessageSize": str(MAX_BYTES),
            "MessageRetentionPeriod": "345600",
            "CreatedTimestamp": str(int(time.time())),
        }
        url = f"{self.endpoint}/{ACCOUNT}/{name}"
        new = Queue(name, url, defaults | settings, request.get("tags", {}))
        queue = self.queues.setdefault(name, new)
        if any(queue.settings.get(key) != value for key, value in settings.items()):
            raise SqsError("QueueNameExists", "That queue exists with other attributes.")
        return {"QueueUrl": url}

    def GetQueueUrl(self, request: Json) -> Json:
        return {"QueueUrl": self.queue(request).url}

    def ListQueues(self, request: Json) -> Json:
        prefix = request.get("QueueNamePrefix", "")
        urls = [q.url for q in self.queues.values() if q.name.startswith(prefix)]
        return {"QueueUrls": urls} if urls else {}

    def ListDeadLetterSourceQueues(self, request: Json) -> Json:
        target = self.queue(request)
        sources = [q for q in self.queues.values() if self.redrive(q.settings)[0] is target]
        return {"queueUrls": [q.url for q in sources]}

    def DeleteQueue(self, request: Json) -> Json:
        del self.queues[self.queue(request).name]
        return {}

    def PurgeQueue(self, request: Json) -> Json:
        queue = self.queue(request)
        for message in list(queue.messages.values()):
            queue.remove(message)
        return {}

    def TagQueue(self, request: Json) -> Json:
        self.queue(request).tags.update(request["Tags"])
        return {}

    def UntagQueue(self, request: Json) -> Json:
        for key in request["TagKeys"]:
            self.queue(request).tags.pop(key, None)
        return {}

    def ListQueueTags(self, request: Json) -> Json:
        tags = self.queue(request).tags
        return {"Tags": tags} if tags else {}

    def SetQueueAttributes(self, request: Json) -> Json:
        queue = self.queue(request)
        self.check_settings(queue.name, queue.settings | request["Attributes"])
        queue.changed_at, queue.old_settings = time.time(), dict(queue.settings)
        queue.settings.update(request["Attributes"])
        return {}

    def GetQueueAttributes(self, request: Json) -> Json:
        queue, names = self.queue(request), request.get("AttributeNames", [])
        depth = self.reported_depth(queue)
        settings = queue.old_settings if self.is_settling(queue.changed_at) else queue.settings
        known = settings | {
            "QueueArn": self.arn(queue),
            "ApproximateNumberOfMessages": str(depth["visible"]),
            "ApproximateNumberOfMessagesNotVisible": str(depth["in_flight"]),
            "ApproximateNumberOfMessagesDelayed": str(depth["delayed"]),
        }
        return {"Attributes": {k: v for k, v in known.items() if "All" in names or k in names}}

    def SendMessage(self, request: Json) -> Json:
        return self.send(self.queue(request), request)

    def SendMessageBatch(self, request: Json) -> Json:
        if sum(map(message_size, request.get("Entries", []))) > MAX_BYTES:
            raise SqsError("BatchRequestTooLong", f"A batch holds at most {MAX_BYTES} bytes.")
        return self.batch(request, self.send)

    def DeleteMessage(self, request: Json) -> Json:
        return self.delete(self.queue(request), request)

    def DeleteMessageBatch(self, request: Json) -> Json:
        return self.batch(request, self.delete)

    def ChangeMessageVisibility(self, request: Json) -> Json:
        return self.change(self.queue(request), request)

    def ChangeMessageVisibilityBatch(self, request: Json) -> Json:
        return self.batch(request, self.change)

    async def ReceiveMessage(self, request: Json) -> Json:
        queue = self.queue(request)
        limit = bounded("MaxNumberOfMessages", request.get("MaxNumberOfMessages", 1), 1, 10)
        wait = request.get("WaitTimeSeconds", queue.settings["ReceiveMessageWaitTimeSeconds"])
        lease = request.get("VisibilityTimeout", queue.settings["VisibilityTimeout"])
        lease = bounded("VisibilityTimeout", lease, 0, MAX_LEASE)
        deadline = time.time() + bounded("WaitTimeSeconds", wait, 0, 20)
        if int(wait) <= 1 and self.happens("false_empty_rate"):
            await asyncio.sleep(int(wait))
            self.counts["empty_receives"] += 1
            return {}
        while not (messages := self.take(queue, limit, lease)) and time.time() < deadline:
            waiter = asyncio.get_running_loop().create_future()
            queue.waiters.append(waiter)
            until = min(deadline, queue.timers[0][0]) if queue.timers else deadline
            await asyncio.wait([waiter], timeout=max(until - time.time(), 0))
            waiter.cancel()
        queue.wake()  # the next poller takes what is left, or learns of the new timers
        if not messages:
            self.counts["empty_receives"] += 1
            return {}
        self.counts["received"] += len(messages)
        self.times.setdefault("first_receive", time.time())
        return {"Messages": [self.render(message, request) for message in messages]}

    def batch(self, request: Json, action: Callable[[Queue, Json], Json]) -> Json:
        queue, entries = self.queue(request), request.get("Entries", [])
        ids = {entry["Id"] for entry in entries}
        if not entries:
            raise SqsError("EmptyBatchRequest", "A batch needs at least one entry.")
        if len(entries) > 10:
            raise SqsError("TooManyEntriesInBatchRequest", "A batch holds at most 10 entries.")
        if len(ids) < len(entries):
            raise SqsError("BatchEntryIdsNotDistinct", "Two entries share an id.")
        if not all(map(ENTRY_ID.fullmatch, ids)):
            raise SqsError("InvalidBatchEntryId", "An id is 1 to 80 of A-Z a-z 0-9 _ -.")
        done, failed = [], []
        for entry in entries:
            try:
                if self.happens("entry_fail_rate"):
                    raise SqsError("InternalError", "Injected entry failure.", 500)
                done.append({"Id": entry["Id"], **action(queue, entry)})
            except SqsError as error:
                fault = {"Code": error.code, "Message": error.text}
                failed.append({"Id": entry["Id"], "SenderFault": error.status < 500, **fault})
        return {key: value for key, value in [("Successful", done), ("Failed", failed)] if value}

    def send(self, queue: Queue, request: Json) -> Json:
        body, attributes = request.get("MessageBody", ""), request.get("MessageAttributes", {})
        group, dedup = request.get("MessageGroupId"), request.get("MessageDeduplicationId")
        values = [a.get("StringValue") or a.get("BinaryValue", "") for a in attributes.values()]
        if not body:
            raise SqsError("MissingParameter", "MessageBody is required.")
        if any(map(FORBIDDEN_TEXT.search, [body, *values])):
            raise SqsError("InvalidMessageContents", "The message holds a forbidden character.")
        if not all(values):
            raise SqsError("InvalidParameterValue", "A message attribute is empty.")
        if not all(GROUP_ID.fullmatch(each) for each in (group, dedup) if each is not None):
            raise SqsError("InvalidParameterValue", "Ids are 1 to 128 ASCII marks, no spaces.")
        bounded("The attribute count", len(attributes), 0, 10)
        bounded("The size", message_size(request), 1, int(queue.settings["MaximumMessageSize"]))
        delay = request.get("DelaySeconds", queue.settings["DelaySeconds"])
        delay = bounded("DelaySeconds", delay, 0, MAX_DELAY)
        now, md5 = time.time(), hashlib.md5(body.encode()).hexdigest()
        system = {"SenderId": ACCOUNT, "SentTimestamp": str(int(now * 1000))}
        for name, attribute in request.get("MessageSystemAttributes", {}).items():
            system[name] = attribute["StringValue"]
        reply = {"MessageId": str(uuid.uuid4()), "MD5OfMessageBody": md5}
        if group:
            system["MessageGroupId"] = group
        if queue.fifo:
            if queue.settings.get("ContentBasedDeduplication") == "true":
                dedup = dedup or hashlib.sha256(body.encode()).hexdigest()
            if not group:
                raise SqsError("MissingParameter", "A FIFO queue needs a MessageGroupId.")
            if not dedup or request.get("DelaySeconds"):
                raise SqsError("InvalidParameterValue", "FIFO needs a dedup id and no delay.")
            system["MessageDeduplicationId"] = dedup
            reply["SequenceNumber"] = system["SequenceNumber"] = str(next(self.sequence))
            sent_at, first_id = queue.seen.get(queue.deduplication_key(group, dedup), (0.0, ""))
            if now - sent_at < DEDUP_WINDOW:
                self.counts["deduplicated"] += 1
                return reply | {"MessageId": first_id}
            queue.seen[queue.deduplication_key(group, dedup)] = now, reply["MessageId"]
        elif dedup:
            raise SqsError("InvalidParameterValue", "Only FIFO queues take a dedup id.")
        queue.add(Message(reply["MessageId"], body, md5, attributes, system), delay)
        if not queue.fifo and self.happens("duplicate_rate"):
            queue.add(Message(str(uuid.uuid4()), body, md5, attributes, dict(system)), delay)
        self.counts["sent"] += 1
        return reply

    def take(self, queue: Queue, limit: int, lease: int) -> list[Message]:
        now = time.time()
        queue.run_timers(now)
        dead_letters, max_receives = self.redrive(queue.settings)
        if self.config.get("sparse") and not queue.fifo and len(queue.messages) < SPARSE_BELOW:
            limit = min(limit, self.random.randint(1, self.config["sparse"]))
        taken: list[Message] = []
        while not taken and (candidates := queue.candidates(limit)):
            for message in candidates:
                if dead_letters and message.receives >= max_receives:
                    queue.remove(message)
                    system = message.system | {"DeadLetterQueueSourceArn": self.arn(queue)}
                    moved = Message(
                        message.id, message.body, message.md5, message.attributes, system
                    )
                    moved.receives = message.receives
                    dead_letters.add(moved, 0)
                    self.counts["redriven"] += 1
                else:
                    taken.append(message)
        for message in taken:
            message.receives, message.received_at = message.receives + 1, now
            message.system.setdefault("ApproximateFirstReceiveTimestamp", str(int(now * 1000)))
            queue.hide(message, lease)
            if queue.fifo:
                queue.leased[message.system["MessageGroupId"]] += 1
                queue.open_groups.pop(message.system["MessageGroupId"], None)
        return taken

    def render(self, message: Message, request: Json) -> Json:
        names = request.get("AttributeNames", []) + request.get("MessageSystemAttributeNames", [])
        wanted = request.get("MessageAttributeNames", [])
        prefixes = tuple(name[:-2] for name in wanted if name.endswith(".*"))
        system = message.system | {"ApproximateReceiveCount": str(message.receives)}
        parts = {
            "MessageId": message.id,
            "ReceiptHandle": f"{message.id}#{message.receives}#{'h' * 360}",  # SQS's are this long
            "MD5OfBody": message.md5,
            "Body": message.body,
            "Attributes": {k: v for k, v in system.items() if "All" in names or k in names},
            "MessageAttributes": {
                k: v
                for k, v in message.attributes.items()
                if "All" in wanted or k in wanted or k.startswith(prefixes)
            },
        }
        return {key: value for key, value in parts.items() if value}

    def held(self, queue: Queue, request: Json) -> Message | None:
        """The message whose newest receipt handle the request carries."""
        parts = request.get("ReceiptHandle", "").split("#")
        if len(parts) != 3:
            raise SqsError("ReceiptHandleIsInvalid", "That is no receipt handle.", 404)
        message = queue.messages.get(parts[0])
        return message if message and str(message.receives) == parts[1] else None

    def delete(self, queue: Queue, request: Json) -> Json:
        message = self.held(queue, request)
        if message and queue.fifo and message.visible_at <= time.time():
            raise SqsError("InvalidParameterValue", "The receipt handle has expired.")
        self.counts["deleted" if message else "stale_deletes"] += 1
        if message:
            queue.remove(message)
            self.times["last_delete"] = time.time()
            self.times.setdefault("first_delete", self.times["last_delete"])
        return {}

    def change(self, queue: Queue, request: Json) -> Json:
        seconds = bounded("VisibilityTimeout", request["VisibilityTimeout"], 0, MAX_LEASE)
        message, now = self.held(queue, request), time.time()
        if not message or not message.hidden or message.visible_at <= now:
            raise SqsError(
                "InvalidParameterValue", "The message is not in flight under this handle."
            )
        if now + seconds - message.received_at > MAX_LEASE:
            raise SqsError("InvalidParameterValue", "A lease ends 12 hours after its receive.")
        queue.hide(message, seconds)
        queue.wake()
        return {}

    async def call(self, action: str, body: bytes) -> tuple[int, str, bytes]:
        """One API call: its status, extra header lines and body."""
        self.calls[action] += 1
        try:
            request = json.loads(body or b"{}")
            queue = request.get("QueueName") or request.get("QueueUrl", "").rsplit("/", 1)[-1]
            permission = action.removesuffix("Batch")  # A batch call has none of its own in IAM.
            if {permission, f"{permission}:{queue}"} & set(self.config.get("deny", [])):
                if action == "GetQueueUrl":  # SQS does not say whether the queue exists
                    text = "The specified queue does not exist or you do not have access to it."
                    raise SqsError("QueueDoesNotExist", text)
                raise SqsError("AccessDenied", f"Not authorized to perform sqs:{action}.", 403)
            self.spend_quota(queue, action)
            if self.happens("error_rate"):
                raise SqsError("InternalError", "Injected failure.", 500)
            if not action[:1].isupper() or not hasattr(self, action):
                raise SqsError("UnsupportedOperation", f"{action!r} is not simulated.")
            result = getattr(self, action)(request)
            result = await result if action == "ReceiveMessage" else result
        except SqsError as error:
            self.counts["billed_requests"] += 1
            self.counts[f"error:{error.code}"] += 1
            side = "Sender" if error.status < 500 else "Receiver"
            header = f"x-amzn-query-error: {QUERY_CODES.get(error.code, error.code)};{side}\r\n"
            fault = {"__type": f"com.amazonaws.sqs#{error.code}", "message": error.text}
            return error.status, header, json.dumps(fault).encode()
        reply = json.dumps(result).encode()
        self.counts["billed_requests"] += max(len(body), len(reply)) // BILLING_CHUNK + 1
        return 200, "", reply

    def control(self, path: str, request: Json) -> Any:
        if path == "/_config":
            if "rough" in request:
                self.config.update(ROUGH if request.pop("rough") else dict.fromkeys(ROUGH, 0))
            self.config.update(request)
        elif path == "/_reset":
            self.reset()
        elif path == "/_expire":
            for queue in self.queues.values():
                queue.run_timers(float("inf"))
                queue.wake()
        elif path == "/_peek":
            everything = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]}
            messages = self.queues[request["queue"]].messages.values()
            return [
                self.render(m, everything)
                | {"HiddenFor": max(m.visible_at - time.time(), 0) * m.hidden}
                for m in messages
            ]
        return {
            "calls": self.calls,
            "requests": self.calls.total(),
            "counts": self.counts,
            "times": self.times,
            "config": self.config,
            "queues": {name: queue.depth() for name, queue in self.queues.items()},
        }

    async def connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
                headers = {k.lower(): v.strip() for k, _, v in (x.partition(":") for x in lines)}
                if headers.get("expect") == "100-continue":
                    writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                path = first.split()[1]
                if path.startswith("/_"):
                    answer = self.control(path, json.loads(body or b"{}"))
                    status, extra, reply = 200, "", json.dumps(answer).encode()
                elif self.config.get("down"):
                    return
                else:
                    action = headers.get("x-amz-target", "").rpartition(".")[2]
                    status, extra, reply = await self.call(action, body)
                    if self.config.get("down") or self.happens("lost_reply_rate"):
                        return
                    if self.config.get("latency_ms"):
                        await asyncio.sleep(self.config["latency_ms"] / 1000)
                head = (
                    f"HTTP/1.1 {status} -\r\nContent-Type: application/x-amz-json-1.0\r\n"
                    f"x-amzn-RequestId: sim\r\n{extra}Content-Length: {len(reply)}\r\n\r\n"
                )
                writer.write(head.encode() + reply)
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()


def rough_setting(text: str) -> tuple[str, float]:
    """One of `--rough`'s arguments: NAME for our own rate, or NAME=VALUE."""
    name, _, value = text.partition("=")
    if name not in ROUGH:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(ROUGH)}")
    return name, json.loads(value) if value else ROUGH[name]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=9324)
    parser.add_argument("--latency-ms", type=float, default=0)
    parser.add_argument("--region", default="us-east-1")
    parser.add_argument("--rough", nargs="*", type=rough_setting, metavar="NAME[=VALUE]")
    options = parser.parse_args()
    sqs = Sqs("", options.region)
    sqs.config["latency_ms"] = options.latency_ms
    if options.rough is not None:
        sqs.config.update(options.rough or ROUGH)
    server = await asyncio.start_server(sqs.connection, "127.0.0.1", options.port, backlog=1024)
    sqs.endpoint = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    print(sqs.endpoint, flush=True)
    await asyncio.gather(server.serve_forever(), sqs.sample_depths())


if __name__ == "__main__":
    asyncio.run(main())
