"""A fake of ECS's task protection for one service, written from AWS's description.

All of the service's tasks share it. It refuses a request for protection whenever that would leave
more tasks protected than the service's desired count, whichever task asks.
"""

import json
import re
import threading
import time
from typing import NamedTuple

BLOCKED = 200, {"failure": {"Arn": "task", "Detail": None, "Reason": "DEPLOYMENT_BLOCKED"}}


class Request(NamedTuple):
    task: str
    minutes: int | None  # None asks for a release.


class FakeEcs:
    """Call `set_protection` directly, or serve this and give each task `<url>/api/<task>`."""

    def __init__(self, desired_count=1, clock=time.monotonic):
        self.desired_count = desired_count
        self.requests = []
        self.answer = None  # A status and body that the agent gives in place of doing anything.
        self.responsive = threading.Event()
        self.responsive.set()
        self._clock = clock
        self._expires_at = {}
        self._lock = threading.RLock()

    @property
    def protected(self):
        with self._lock:
            return {task for task, end in self._expires_at.items() if end > self._clock()}

    def set_protection(self, task, minutes):
        """Return False if the request is refused with DEPLOYMENT_BLOCKED."""
        with self._lock:
            self.requests.append(Request(task, minutes))
            if minutes is None:
                self._expires_at.pop(task, None)
                return True
            assert 1 <= minutes <= 2880
            if len(self.protected | {task}) > self.desired_count:
                return False
            self._expires_at[task] = self._clock() + 60 * minutes
            return True

    def __call__(self, method, path, headers, body):
        task = re.fullmatch(r"PUT /api/(\w+)/task-protection/v1/state", f"{method} {path}")[1]
        state = json.loads(body)
        self.responsive.wait(60)
        if self.answer:
            return self.answer[0], {}, self.answer[1]
        enabled = state["ProtectionEnabled"]
        if not self.set_protection(task, state["ExpiresInMinutes"] if enabled else None):
            return BLOCKED[0], {}, BLOCKED[1]
        return 200, {}, {"protection": {"ProtectionEnabled": enabled, "TaskArn": task}}
