"""Loading the rows of `Ref` fields through Django's ORM."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import connections, router
from pydantic_core import to_jsonable_python

from sqsjobs.contrib.model_loading import KEY_PART_TYPES, ModelLoader


class _Location(NamedTuple):
    database: str
    primary_key: Any


class DjangoLoader(ModelLoader):
    """Reads each row from the database that it is written to, since a replica may lag behind.

    If that is not the model's usual database, the key is `{"database": alias, "key": key}`.
    """

    def key_of(self, row: Any) -> Any:
        name = self.model.__name__
        # Unlike `type(row)`, `__class__` sees through a lazy object such as `request.user`.
        if row.__class__ is not self.model:
            raise ValueError(f"A {row.__class__.__name__} would come back as a {name}. Declare it.")
        if row._state.adding or row.pk is None:
            raise ValueError(f"The {name} is not in the database. Save it first.")
        key = to_jsonable_python(row.pk)
        database = router.db_for_write(self.model, instance=row)
        if database == router.db_for_write(self.model):
            return key
        return {"database": database, "key": key}

    def check_key(self, key: Any) -> None:
        self._locate(key)

    def load(self, keys: Sequence[Any]) -> list[Any]:
        rows: list[Any] = []
        locations = [self._locate(key) for key in keys]
        for database, group in groupby(locations, lambda location: location.database):
            primary_keys = [location.primary_key for location in group]
            rows += self.model._base_manager.using(database).filter(pk__in=primary_keys).order_by()
        return rows

    def _locate(self, key: Any) -> _Location:
        database = router.db_for_write(self.model)
        if isinstance(key, dict) and key.get("database") in list(connections):
            database = key["database"]
            key = key.get("key")
        fields = self.model._meta.pk_fields
        parts = key if len(fields) > 1 else [key]
        try:
            if not all(type(part) in KEY_PART_TYPES for part in parts):
                raise ValueError
            values = [field.to_python(part) for field, part in zip(fields, parts, strict=True)]
        except (ValidationError, TypeError, ValueError):
            raise ValueError(f"That is no key of a {self.model.__name__}") from None
        return _Location(database, tuple(values) if len(fields) > 1 else values[0])
