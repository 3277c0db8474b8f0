"""`--protect-task`: ECS leaves this task out of scale-in and deployments while it has jobs."""

import asyncio
import os
import time
from math import ceil, inf

import aiohttp

from sqsjobs._util.logs import log
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError
from sqsjobs.worker.supervisor import Supervisor

RENEW_EVERY = 60  # also how soon a busy task learns that ECS wants it back
RETRY_AFTER = 5
STEP_ASIDE = 60  # time for ECS to stop a task that has made way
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
        await _Protection(worker, http, f"{agent}/task-protection/v1/state").follow_jobs()


class _Protection:
    def __init__(self, worker: Supervisor, http: aiohttp.ClientSession, url: str) -> None:
        self._worker, self._http, self._url = worker, http, url
        self._wanted = asyncio.Event()
        self._asked = False  # in vain, perhaps: trouble at ECS must not stop the jobs
        self._busy_at = -inf
        self._trouble = ""
        # One grant must cover any job, since ECS refuses to renew when it wants the task back.
        timeouts = [registry.options_of(job).timeout for job in registry.jobs().values()]
        longest = max(worker.config.defaults.get("timeout", 0), *timeouts)
        self._minutes = ceil(longest / 60) + SPARE_MINUTES
        worker.may_start = self._may_start

    async def follow_jobs(self) -> None:
        while True:
            await self._wanted.wait()
            try:
                await self._hold_while_busy()
            finally:
                self._asked = False
                self._wanted.clear()
                await self._ask(ProtectionEnabled=False)
            if self._worker.on_hold:
                await asyncio.sleep(STEP_ASIDE)
                self._worker.on_hold = False
                self._worker.wake()

    def _may_start(self) -> bool:
        self._busy_at = time.monotonic()
        self._wanted.set()
        return self._asked

    async def _hold_while_busy(self) -> None:
        worker, granted, ask_at = self._worker, False, 0.0
        while not self._asked or time.monotonic() - self._busy_at < LINGER:
            if time.monotonic() >= ask_at and not worker.on_hold:
                trouble = await self._ask(ProtectionEnabled=True, ExpiresInMinutes=self._minutes)
                # Only a protected task is in the way, and a busy one would be for ever.
                if granted and trouble == BLOCKED:
                    log.info("ECS is scaling in or deploying, so this task takes no new jobs.")
                    worker.on_hold = True
                granted |= not trouble
                ask_at = time.monotonic() + (RETRY_AFTER if trouble else RENEW_EVERY)
                self._asked = True
                worker.wake()
            await asyncio.sleep(CHECK_EVERY)
            if not worker.is_idle:
                self._busy_at = time.monotonic()

    async def _ask(self, **state: object) -> str:
        """What went wrong, if anything. Each new trouble is logged once."""
        try:
            async with self._http.put(self._url, json=state) as response:
                trouble = _trouble(await response.json(content_type=None))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            trouble = f"the ECS agent gave no answer ({type(error).__name__})"
        if trouble not in ("", self._trouble):
            log.warning("The task's protection could not be changed: %s. Jobs go on.", trouble)
        self._trouble = trouble
        return trouble


def _trouble(answer: object) -> str:
    match answer:
        case {"protection": dict()}:
            return ""
        case {"failure": {"Reason": str(reason)}}:
            return reason
        case {"error": {"Code": "AccessDeniedException"}}:
            return "the task's role must allow ecs:UpdateTaskProtection"
        case {"error": {"Code": str(code)}}:
            return code
    raise ValueError
