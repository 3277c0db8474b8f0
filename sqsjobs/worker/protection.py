"""`--protect-task`: ECS leaves this task out of scale-in and deployments while it has jobs."""

import asyncio
import os
import time
from contextlib import suppress
from math import ceil, inf

import aiohttp

from sqsjobs.core import registry
from sqsjobs.errors import ConfigurationError
from sqsjobs.logs import log
from sqsjobs.worker.supervisor import Supervisor

RENEW_EVERY = 60  # also how soon a busy task learns that ECS wants it back
RETRY_AFTER = 5
LINGER = 2  # so that a trickle of short jobs does not cost two calls each
SPARE_MINUTES = 10
PATIENCE = 1.5  # a job waits no longer for the agent, and nor does the worker's exit
CHECK_EVERY = 0.25

# ECS's answer when more tasks are protected than the service should have.
BLOCKED = "DEPLOYMENT_BLOCKED"


async def protect_task(worker: Supervisor) -> None:
    if not (agent := os.environ.get("ECS_AGENT_URI")):
        raise ConfigurationError(
            "--protect-task works only on ECS, and ECS_AGENT_URI is not set. Leave the flag out."
        )
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PATIENCE)) as http:
        protection = _Protection(worker, http, f"{agent}/task-protection/v1/state")
        try:
            await protection.follow_jobs()
        finally:
            await protection.release()


class _Protection:
    def __init__(self, worker: Supervisor, http: aiohttp.ClientSession, url: str) -> None:
        self._worker, self._http, self._url = worker, http, url
        self._wanted = asyncio.Event()
        self._held = False  # or asked for in vain: an outage at ECS must not stop the jobs
        self._busy_at, self._ask_at = -inf, 0.0
        self._trouble = ""
        # Once is enough for any job, since ECS refuses to renew when it wants the task back.
        longest = max(registry.options_of(job).timeout for job in registry.jobs().values())
        self._minutes = ceil(longest / 60) + SPARE_MINUTES
        worker.may_start = self._may_start

    async def follow_jobs(self) -> None:
        while True:
            now = time.monotonic()
            if not self._worker.is_idle:
                self._busy_at = now
            if self._held and now - self._busy_at > LINGER:
                await self.release()
            elif self._is_needed() and now >= self._ask_at:
                await self._take()
            self._wanted.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), CHECK_EVERY)

    async def release(self) -> None:
        if self._held:
            # On hold, it leaves ECS time to stop the task before it offers to go on.
            self._held = False
            self._ask_at = time.monotonic() + (RENEW_EVERY if self._worker.on_hold else 0)
            await self._ask(ProtectionEnabled=False)

    def _may_start(self) -> bool:
        self._busy_at = time.monotonic()
        if not self._held:
            self._wanted.set()
        return self._held

    def _is_needed(self) -> bool:
        if self._worker.on_hold:  # it asks again only when it has let go
            return not self._held
        return not self._worker.is_idle

    async def _take(self) -> None:
        trouble = await self._ask(ProtectionEnabled=True, ExpiresInMinutes=self._minutes)
        self._worker.on_hold = trouble == BLOCKED  # or a busy task would never be replaced
        self._held |= trouble != BLOCKED
        self._ask_at = time.monotonic() + (RETRY_AFTER if trouble else RENEW_EVERY)
        self._worker.wake()

    async def _ask(self, **state: object) -> str:
        """What went wrong, if anything. Each new trouble is logged once."""
        try:
            async with self._http.put(self._url, json=state) as response:
                trouble = _trouble(await response.json(content_type=None))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            trouble = f"the ECS agent gave no answer ({type(error).__name__})"
        if trouble == BLOCKED and not self._worker.on_hold:
            log.info("ECS is scaling in or deploying, so this task takes no new jobs.")
        elif trouble not in ("", BLOCKED, self._trouble):
            log.warning("The task's protection could not be changed: %s. Jobs go on.", trouble)
        self._trouble = trouble
        return trouble


def _trouble(answer: object) -> str:
    match answer:
        case {"protection": _}:
            return ""
        case {"failure": {"Reason": str(reason)}}:
            return reason
        case {"error": {"Code": "AccessDeniedException"}}:
            return "the task's role must allow ecs:UpdateTaskProtection"
        case {"error": {"Code": str(code)}}:
            return code
    raise ValueError
