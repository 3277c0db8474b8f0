"""The outbox through Django's ORM."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django import db
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router, transaction
from django.db.models import Q, QuerySet

from sqsjobs.contrib.deferred import Deferred
from sqsjobs.contrib.django.models import OutboxJob
from sqsjobs.contrib.outbox import table
from sqsjobs.contrib.outbox.relay import Database
from sqsjobs.contrib.outbox.rows import Row
from sqsjobs.contrib.outbox.table import MissingTable, Search, Table

_COLUMNS = ("id", "queue", "payload", "deduplication_id")

# These are the aliases and names of the databases in which the table has been seen.
_known_to_have_table: set[tuple[str, str]] = set()


def databases() -> list[Database]:
    """Return the outbox of each database in which the app's routers allow the table."""
    return [
        DjangoOutbox(alias)
        for alias, options in connections.settings.items()
        if options["ENGINE"] != "django.db.backends.dummy" and DjangoOutbox(alias).is_allowed()
    ]


@dataclass(frozen=True)
class DjangoOutbox(Table, Database):
    """The outbox of one database, through the current thread's connection to it."""

    alias: str

    @property
    def needs_table(self) -> bool:  # type: ignore[override]
        return self.alias == router.db_for_write(OutboxJob)

    def is_allowed(self) -> bool:
        """Say whether the app's routers let `migrate` create the table in this database."""
        return router.allow_migrate_model(self.alias, OutboxJob)

    def has_table(self) -> bool:
        """Look for the table. Unlike a failed insert, this leaves the transaction usable."""
        connection = connections[self.alias]
        database = (self.alias, str(connection.settings_dict["NAME"]))
        if database not in _known_to_have_table:
            if table.TABLE not in connection.introspection.table_names():
                return False
            _known_to_have_table.add(database)
        return True

    def missing_table(self) -> MissingTable:
        """Return the error that says how to create the table."""
        flag = "" if self.alias == db.DEFAULT_DB_ALIAS else f" --database {self.alias}"
        return MissingTable(f"Run `manage.py migrate{flag}`.")

    def write(self, deferred: Deferred) -> None:
        """Insert a job's row in the open transaction."""
        assert deferred.columns is not None
        try:
            row = self._rows().create(**deferred.columns)
        except db.DatabaseError as error:
            if table.lacks_table(error):
                raise self.missing_table() from None
            raise
        deferred.table = self
        deferred.row_id = row.id

    def use(self, work: Callable[[Table], None]) -> None:
        work(self)

    def disconnect(self) -> None:
        for connection in connections.all(initialized_only=True):
            if connection.alias == self.alias and not connection.in_atomic_block:
                connection.close()

    def read(self, search: Search) -> list[Row]:
        matches = Q()
        for text in search.texts:
            matches |= Q(payload__contains=text)
        for queue in search.queues:
            matches |= Q(queue__endswith=queue)
        with self._translated():
            found = self._rows().filter(matches, id__gt=search.after_id)
            if search.before_id is not None:
                found = found.filter(id__lt=search.before_id)
            ordered = found.order_by("-id" if search.newest_first else "id")
            return _fetch(ordered[: table.ROWS_AT_ONCE])

    def existing(self, ids: Collection[int]) -> set[int]:
        return set(self._rows().filter(id__in=ids).values_list("id", flat=True))

    @contextmanager
    def lock(self, ids: Collection[int]) -> Iterator[list[Row]]:
        connection = connections[self.alias]
        wanted = self._rows().filter(id__in=ids).order_by("id")
        with self._translated():
            if connection.vendor == "sqlite":
                with table.sqlite_lock(self._sqlite_file()) as is_ours:
                    yield _fetch(wanted) if is_ours else []
            else:
                can_skip = connection.features.has_select_for_update_skip_locked
                with transaction.atomic(self.alias):
                    yield _fetch(wanted.select_for_update(skip_locked=can_skip))

    def delete(self, ids: Collection[int]) -> None:
        self._rows().filter(id__in=ids).delete()

    def _rows(self) -> QuerySet[OutboxJob]:
        return OutboxJob.objects.using(self.alias)

    def _sqlite_file(self) -> str:
        with connections[self.alias].cursor() as cursor:
            cursor.execute("PRAGMA database_list")
            return str(cursor.fetchall()[0][2])

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (db.Error, ImproperlyConfigured) as error:
            if table.lacks_table(error):
                raise self.missing_table() from None
            self.disconnect()  # The connection may be broken, and the next query opens another.
            raise table.unavailable(error) from None


def _fetch(rows: QuerySet[OutboxJob]) -> list[Row]:
    return [Row(*values) for values in rows.values_list(*_COLUMNS)]
