from contextlib import asynccontextmanager
from typing import Annotated

from db import Base, Event, Session, engine
from fastapi import Body, Depends, FastAPI, HTTPException
from jobs import Deliver
from sqlalchemy.ext.asyncio import AsyncSession

from sqsjobs.contrib.sqlalchemy import share_sessions


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


async def open_session():
    async with Session() as session:
        yield session


app = FastAPI(lifespan=lifespan, dependencies=[Depends(share_sessions)])
Db = Annotated[AsyncSession, Depends(open_session)]
Text = Annotated[str, Body(embed=True)]


@app.post("/events")
async def publish(text: Text, session: Db):
    event = Event(text=text)
    session.add(event)
    await session.flush()
    receipt = await Deliver(event=event).adispatch()
    await session.commit()  # the job is sent now
    return {"event": event.id, "job": receipt.id}


@app.get("/events/{id}")
async def show(id: int, session: Db):
    if not (event := await session.get(Event, id)):
        raise HTTPException(404)
    return {"delivered": event.delivered}


@app.post("/subscriber")
async def subscriber(text: Text):
    """Stands in for someone else's server."""
    print(f"The subscriber got {text!r}")
