"""The outbox through Django's ORM."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django import db
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router, transaction
from django.db.models import Q, QuerySet

from sqsjobs.contrib.deferred import DeferredJob
from sqsjobs.contrib.django import django_internals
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

    def require_table(self) -> None:
        """Raise `MissingTable` unless a row can be written here, and workers would look for it.

        Unlike a failed insert, this leaves the transaction usable.
        """
        if not self.is_allowed():
            raise MissingTable(
                f"A database router keeps it out of {self.alias!r}, which has a transaction open. "
                "Have the router's allow_migrate() accept the app `sqsjobs` there. "
                f"{self._how_to_create_table()}"
            )
        connection = connections[self.alias]
        database = (self.alias, str(connection.settings_dict["NAME"]))
        if database not in _known_to_have_table:
            if table.TABLE not in django_internals.table_names(connection):
                raise self._missing_table()
            _known_to_have_table.add(database)

    def write(self, job: DeferredJob) -> None:
        """Insert a job's row in the open transaction."""
        assert job.columns is not None
        try:
            row = self._rows().create(**job.columns)
        except db.DatabaseError as error:
            if table.lacks_table(error):
                raise self._missing_table() from None
            raise
        job.table = self
        job.row_id = row.id

    def use(self, work: Callable[[Table], None]) -> None:
        work(self)

    def disconnect(self) -> None:
        for connection in connections.all(initialized_only=True):
            if connection.alias == self.alias and not django_internals.in_atomic_block(connection):
                connection.close()

    def read(self, search: Search) -> list[Row]:
        matches = Q()
        for text in search.texts:
            matches |= Q(payload__contains=text)
        for queue in search.queues:
            matches |= Q(queue__endswith=queue)
        with self._translating_errors():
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
        with self._translating_errors():
            if connection.vendor == "sqlite":
                with table.sqlite_lock(self._sqlite_file()) as is_ours:
                    yield _fetch(wanted) if is_ours else []
            else:
                can_skip = django_internals.can_skip_locked_rows(connection)
                with transaction.atomic(self.alias):
                    yield _fetch(wanted.select_for_update(skip_locked=can_skip))

    def delete(self, ids: Collection[int]) -> None:
        self._rows().filter(id__in=ids).delete()

    def _missing_table(self) -> MissingTable:
        return MissingTable(self._how_to_create_table())

    def _how_to_create_table(self) -> str:
        flag = "" if self.alias == db.DEFAULT_DB_ALIAS else f" --database {self.alias}"
        # Django records a migration as applied even where a router has kept it from running.
        return (
            f"Run `manage.py migrate{flag}`. If that finds nothing to apply, first run "
            f"`manage.py migrate sqsjobs zero --fake{flag}`."
        )

    def _rows(self) -> QuerySet[OutboxJob]:
        return OutboxJob.objects.using(self.alias)

    def _sqlite_file(self) -> str:
        with connections[self.alias].cursor() as cursor:
            cursor.execute("PRAGMA database_list")
            return str(cursor.fetchall()[0][2])

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (db.Error, ImproperlyConfigured) as error:
            if table.lacks_table(error):
                raise self._missing_table() from None
            self.disconnect()  # The connection may be broken, and the next query opens another.
            raise table.unavailable(error) from None


def _fetch(rows: QuerySet[OutboxJob]) -> list[Row]:
    return [Row(*values) for values in rows.values_list(*_COLUMNS)]
