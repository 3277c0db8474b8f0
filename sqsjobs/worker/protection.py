"""`--protect-task`: keep ECS from stopping this task while it runs a long job.

A long job is one whose timeout is longer than the worker's grace. Any other job can finish after
SIGTERM, so it needs no protection. ECS leaves a protected task out of scale-in and deployments, and
never tells the task that it is waiting for it. Three rules follow from that:

- Protection is released as soon as no long job is running.
- A refusal never pauses the worker. When more tasks are protected than the service should have,
  ECS refuses all of them, and not only the surplus one. For the same reason protection is never
  renewed: one grant lasts for as long as it can be needed.
- Long jobs that overlap could keep a task protected, and a deployment waiting, for ever. So once
  protection has lasted longer than any one of them may run, the worker takes no new jobs until they
  have ended. It then works unprotected for a minute, in which ECS can stop it.
"""

import asyncio
import os
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial
from math import ceil
from typing import Protocol

import aiohttp

from sqsjobs._util.logs import log
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError, ServiceError
from sqsjobs.worker.config import Config

CHECK_EVERY_S = 0.25
RETRY_AFTER_S = 5
AGENT_TIMEOUT_S = 1.5  # This is also the longest that the agent can delay the worker's exit.
RELEASE_AFTER_S = 2  # Long jobs that follow each other this closely share one grant.
LEAST_TIME_BEFORE_PAUSE_S = 600
MOST_STAGGER = 1.5  # Each task's time before a pause is multiplied by a random 1 to this.
UNPROTECTED_AFTER_PAUSE_S = 60
SPARE_MINUTES = 10

SetProtection = Callable[[int | None], Awaitable[None]]
"""Protects the task for that many minutes, or releases it if given None. Raises `ServiceError`."""


class Worker(Protocol):
    """What task protection needs of the supervisor."""

    accepting_paused: bool

    @property
    def config(self) -> Config: ...

    def running_timeouts(self) -> list[float]: ...

    def wake(self) -> None: ...


async def protect_task(worker: Worker) -> None:
    """Keep the task's protection in step with the worker's jobs, until cancelled.

    Raises:
        ConfigurationError: The worker is not running on ECS.
    """
    agent_uri = os.environ.get("ECS_AGENT_URI")
    if not agent_uri:
        raise ConfigurationError(
            "--protect-task works only on ECS, and ECS_AGENT_URI is not set. Leave the flag out."
        )
    timeouts = [registry.options_of(job).timeout for job in registry.jobs().values()]
    longest_timeout = max([worker.config.defaults.get("timeout", 0), *timeouts])
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(AGENT_TIMEOUT_S)) as http:
        protection = TaskProtection(worker, partial(call_agent, http, agent_uri), longest_timeout)
        try:
            while True:
                await protection.update(time.monotonic())
                await asyncio.sleep(CHECK_EVERY_S)
        finally:
            await protection.release()


class TaskProtection:
    """The rules for when to protect the task, release it and pause the worker.

    Args:
        worker: The worker whose jobs are followed.
        set_protection: Makes the call to ECS.
        longest_timeout: The longest timeout of any job that the worker might run.
    """

    def __init__(
        self, worker: Worker, set_protection: SetProtection, longest_timeout: float
    ) -> None:
        self._worker = worker
        self._set_protection = set_protection
        self._stagger = random.uniform(1, MOST_STAGGER)
        # A grant must outlast the time before a pause, and then the last job that had started.
        latest_pause = max(longest_timeout, LEAST_TIME_BEFORE_PAUSE_S) * MOST_STAGGER
        self._grant_minutes = ceil((latest_pause + longest_timeout) / 60) + SPARE_MINUTES
        self._granted_at: float | None = None
        self._needs_release = False  # True after any request, as ECS may act on one unanswered.
        self._longest_timeout_since_grant = 0.0
        self._needed_until = 0.0
        self._next_call_at = 0.0
        self._last_error = ""

    async def update(self, now: float) -> None:
        """Apply the rules once. `now` is the monotonic time in seconds."""
        longest_running = max(self._worker.running_timeouts(), default=0)
        if longest_running > self._worker.config.grace:
            self._needed_until = now + RELEASE_AFTER_S
            await self._protect(now)
            self._pause_if_protected_too_long(now, longest_running)
        elif now >= self._needed_until:
            await self._release_and_resume(now)

    async def release(self) -> None:
        """Give up any protection that the task has. A failure is logged."""
        self._granted_at = None
        if self._needs_release and await self._call(None):
            self._needs_release = False

    async def _protect(self, now: float) -> None:
        if self._granted_at is not None or now < self._next_call_at:
            return
        self._needs_release = True
        if await self._call(self._grant_minutes):
            self._granted_at = now
            self._longest_timeout_since_grant = 0
        else:
            self._next_call_at = now + RETRY_AFTER_S

    def _pause_if_protected_too_long(self, now: float, longest_running: float) -> None:
        if self._granted_at is None or self._worker.accepting_paused:
            return
        self._longest_timeout_since_grant = max(self._longest_timeout_since_grant, longest_running)
        allowed = max(self._longest_timeout_since_grant, LEAST_TIME_BEFORE_PAUSE_S) * self._stagger
        if now - self._granted_at > allowed:
            log.info("Taking no new jobs until the long ones end, in case ECS needs to stop us.")
            self._worker.accepting_paused = True
            self._worker.wake()

    async def _release_and_resume(self, now: float) -> None:
        if now >= self._next_call_at:
            await self.release()
            if self._needs_release:
                self._next_call_at = now + RETRY_AFTER_S
            elif self._worker.accepting_paused:
                self._next_call_at = now + UNPROTECTED_AFTER_PAUSE_S
        # The worker resumes even if the release failed: trouble at ECS must not stop the jobs.
        if self._worker.accepting_paused:
            self._worker.accepting_paused = False
            self._worker.wake()

    async def _call(self, minutes: int | None) -> bool:
        """Return whether ECS made the change. An error is logged unless it repeats the last."""
        try:
            await self._set_protection(minutes)
        except ServiceError as error:
            if str(error) != self._last_error:
                log.warning("The task's protection could not be changed: %s. Jobs go on.", error)
            self._last_error = str(error)
            return False
        self._last_error = ""
        return True


async def call_agent(http: aiohttp.ClientSession, agent_uri: str, minutes: int | None) -> None:
    """Ask the ECS agent to protect this task for some minutes, or to release it if given None.

    Raises:
        ServiceError: The agent refused or did not answer.
    """
    state: dict[str, bool | int] = {"ProtectionEnabled": minutes is not None}
    if minutes is not None:
        state["ExpiresInMinutes"] = minutes
    try:
        async with http.put(f"{agent_uri}/task-protection/v1/state", json=state) as response:
            answer = await response.json(content_type=None)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise ServiceError(f"the ECS agent gave no answer ({type(error).__name__})") from None
    match answer:
        case {"protection": dict()}:
            return
        case {"failure": {"Reason": str(reason)}}:
            raise ServiceError(reason)
        case {"error": {"Code": "AccessDeniedException"}}:
            raise ServiceError("the task's role must allow ecs:UpdateTaskProtection")
        case {"error": {"Code": str(code)}}:
            raise ServiceError(code)
    raise ServiceError("the ECS agent gave no answer that could be read")
