"""`Ref` for Django's models."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connections, router
from pydantic_core import to_jsonable_python

from sqsjobs.contrib.refs import Rows


class DjangoRows(Rows):
    """Rows are read where they are written, since a replica may not have them yet."""

    def key_of(self, row: Any) -> Any:
        name = self.model.__name__
        if row.__class__ is not self.model:
            raise ValueError(f"A {row.__class__.__name__} would come back as a {name}. Declare it.")
        if row._state.adding or row.pk is None:
            raise ValueError(f"The {name} is not in the database. Save it first.")
        key = to_jsonable_python(row.pk)
        database = router.db_for_write(self.model, instance=row)
        usual = database == router.db_for_write(self.model)
        return key if usual else {"database": database, "key": key}

    def check_key(self, key: Any) -> None:
        self._place(key)

    def load(self, keys: Sequence[Any]) -> list[Any]:
        rows: list[Any] = []
        for database, places in groupby(map(self._place, keys), lambda place: place[0]):
            wanted = [key for _, key in places]
            rows += self.model._base_manager.using(database).filter(pk__in=wanted).order_by()
        return rows

    def _place(self, key: Any) -> tuple[str, Any]:
        database = router.db_for_write(self.model)
        if isinstance(key, dict) and key.get("database") in list(connections):
            database, key = key["database"], key.get("key")
        fields = self.model._meta.pk_fields
        try:
            given = key if len(fields) > 1 else [key]
            parts = [field.to_python(part) for field, part in zip(fields, given, strict=True)]
            if not all(type(part) in (int, str, float) for part in given):
                raise ValueError
        except (ValidationError, TypeError, ValueError):
            raise ValueError(f"That is no key of a {self.model.__name__}") from None
        return database, tuple(parts) if len(fields) > 1 else parts[0]
