import asyncio
import time

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from sqsjobs import Job, Ref
from tests.integrations.library.models import Book
from tests.support.ledger import note

if connection.vendor == "postgresql":
    connection.ensure_connection()  # Real apps often query while they are imported.


def backend_pid():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


class Read(Job):
    book: Ref[Book]

    def handle(self):
        note("read", self.book.title)


class Query(Job):
    def handle(self):
        note("queried", backend=backend_pid())


class AsyncQuery(Job):
    async def handle(self):
        await asyncio.sleep(0)
        note("queried", backend=await sync_to_async(backend_pid)())


class StuckInThread(Job):
    timeout = 1

    async def handle(self):
        note("stuck")
        await sync_to_async(time.sleep)(300)


class Careless(Job):
    def handle(self):
        transaction.atomic().__enter__()
        Book.objects.create(title="never committed")


class Write(Job):
    title: str

    def handle(self):
        with transaction.atomic():
            Read(book=Book.objects.create(title=self.title)).dispatch()
