import json
from contextlib import asynccontextmanager
from typing import Any, Literal

from db import Base, Session, Tenant, engine
from fastapi import FastAPI, HTTPException
from jobs import Deliver
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


class Subscription(BaseModel):
    url: str
    secret: str
    plan: Literal["free", "pro"] = "free"
    paused: bool = False


@app.put("/tenants/{name}", status_code=204)
async def subscribe(name: str, subscription: Subscription) -> None:
    async with Session.begin() as session:
        await session.merge(Tenant(name=name, **subscription.model_dump()))


@app.post("/tenants/{name}/events", status_code=202)
async def publish(name: str, events: list[dict[str, Any]]) -> None:
    async with Session.begin() as session:  # all of them are sent at the commit, or none
        if not (tenant := await session.get(Tenant, name)):
            raise HTTPException(404)
        for event in events:
            await Deliver(tenant=tenant, body=json.dumps(event)).adispatch()
