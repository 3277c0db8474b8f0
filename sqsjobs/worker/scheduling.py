"""`work --schedule`: the scheduler, beside the jobs."""

import asyncio

from sqsjobs.scheduler import Scheduler
from sqsjobs.worker.background import in_thread
from sqsjobs.worker.supervisor import Supervisor


async def run_schedule(worker: Supervisor) -> None:
    scheduler = Scheduler()
    while not worker.stopping:
        await in_thread(scheduler.poll)
        await asyncio.sleep(scheduler.PAUSE)
