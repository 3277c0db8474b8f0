import hmac
from datetime import timedelta
from typing import NamedTuple

import httpx
from db import Tenant

from sqsjobs import Job, Ref, current_job
from sqsjobs.middleware import RateLimited, ThrottlesExceptions, WaitWhile, WithoutOverlapping


class Plan(NamedTuple):
    per_second: int
    at_once: int


PLANS = {"free": Plan(per_second=10, at_once=2), "pro": Plan(per_second=50, at_once=20)}

client = httpx.AsyncClient(timeout=None)  # the job's timeout bounds the whole call


class Deliver(Job):
    tenant: Ref[Tenant]  # read afresh for each run, so its secret is in no message
    body: str

    timeout = 5
    retry_for = timedelta(hours=72)

    def group_key(self) -> str:
        return self.tenant.name

    def middleware(self):
        name, plan = self.tenant.name, PLANS[self.tenant.plan]
        return [
            WaitWhile(self.tenant.paused),
            ThrottlesExceptions(10, per=600, key=name),
            WithoutOverlapping(name, slots=plan.at_once),
            RateLimited(name, limit=plan.per_second),
        ]

    async def handle(self) -> None:
        signature = hmac.new(self.tenant.secret.encode(), self.body.encode(), "sha256").hexdigest()
        headers = {"Idempotency-Key": current_job().id, "Signature": signature}
        response = await client.post(self.tenant.url, content=self.body, headers=headers)
        if response.status_code == httpx.codes.GONE:
            self.fail("The endpoint is gone.")
        if response.is_error and (seconds := response.headers.get("Retry-After", "")).isdecimal():
            self.retry(min(int(seconds), 3600))
        response.raise_for_status()
