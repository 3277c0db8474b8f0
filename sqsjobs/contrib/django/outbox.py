"""The outbox through Django's ORM."""

from collections.abc import Collection
from contextlib import nullcontext

from django import db
from django.db import connections, router, transaction

from sqsjobs.contrib import outbox
from sqsjobs.contrib.django.models import OutboxJob
from sqsjobs.contrib.outbox import Choice, Outbox, Row, Send
from sqsjobs.core.dispatch.send import PreparedJob
from sqsjobs.errors import ConfigurationError, Unavailable


def write(prepared: PreparedJob, in_transaction: Collection[str]) -> None:
    if (alias := router.db_for_write(OutboxJob)) not in in_transaction:
        raise ConfigurationError(
            f"The outbox is in the database {alias!r}, which has no transaction open. "
            "Route the app sqsjobs to the database of this one, or pass after_commit=False."
        )
    try:
        OutboxJob.objects.using(alias).create(**outbox.columns(prepared))
    except db.DatabaseError as error:
        _explain_missing_table(error)
        raise


class DjangoOutbox(Outbox):
    def move(self, send: Send, choice: Choice) -> int:
        connection = connections[router.db_for_write(OutboxJob)]
        jobs = OutboxJob.objects.using(connection.alias)
        wanted = (
            jobs.exclude(id__in=choice.except_ids)
            .exclude(queue__in=choice.except_queues)
            .order_by("-id" if choice.newest else "id")
            .select_for_update(skip_locked=choice.newest)
        )
        # SQLite locks no rows, only the whole file, and the app must not wait for SQS.
        locks = connection.features.has_select_for_update
        try:
            with transaction.atomic(connection.alias) if locks else nullcontext():
                first = wanted.values_list(*Row._fields)[: outbox.ROWS_AT_ONCE]
                if rows := [Row(*values) for values in first]:
                    jobs.filter(id__in=send(rows)).delete()
        except db.Error as error:
            connections.close_all()
            _explain_missing_table(error)
            raise Unavailable(outbox.unavailable(error)) from None
        return len(rows)


def _explain_missing_table(error: Exception) -> None:
    if outbox.lacks_table(error):
        raise ConfigurationError("The outbox has no table. Run: manage.py migrate") from None
