import os

import httpx
from db import Event
from sqlalchemy.ext.asyncio import async_object_session

from sqsjobs import Job, Ref, on
from sqsjobs.events import ProcessStopping

SUBSCRIBER = os.environ.get("SUBSCRIBER", "http://127.0.0.1:8000/subscriber")

client = httpx.AsyncClient()  # every run is on the same loop, so its connections are reused


@on(ProcessStopping)
async def close_client(event: ProcessStopping) -> None:
    await client.aclose()


class Deliver(Job):
    event: Ref[Event]

    tries = 5

    async def handle(self) -> None:
        response = await client.post(SUBSCRIBER, json={"text": self.event.text})
        response.raise_for_status()
        self.event.delivered = True
        await async_object_session(self.event).commit()
