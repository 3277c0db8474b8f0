import django

from tests.integrations.library.models import Book
from tests.support.ledger import note

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task(tries=3, backoff=10, queue_name="mail")
def remind(reader, *, days):
    note("reminded", reader, days=days)


@task(takes_context=True, tries=2, backoff=0)
def jam(context):
    note("jammed", attempt=context.attempt, id=context.task_result.id)
    raise ValueError("paper jam")


@task
async def count_books():
    note("counted", books=await Book.objects.acount())


@task(backend="immediate")
def usually_at_once():
    note("moved")
