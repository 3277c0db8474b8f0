"""Typed store records.

During a rolling deploy, two releases read and write the same records. So a record keeps the keys
that it does not know, and writes them back unchanged. A field that is added later needs a default.
"""

from collections.abc import Callable, Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sqsjobs._util.process_cache import once_per_process
from sqsjobs.errors import StoreError
from sqsjobs.stores.base import Key, Store


class StoredModel(BaseModel):
    """The base class for the value of a store record. Instances are immutable.

    Example:
        class Visits(StoredModel):
            count: int = 0

        def add_one(visits: Visits | None) -> Visits:
            visits = visits or Visits()
            return visits.replace(count=visits.count + 1)

        Visits.update(store, ("visits", "home"), add_one, ttl=3600)
    """

    # Validators are built on first use, because building them on import slows a cold start.
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    @classmethod
    def from_stored(cls, value: Any) -> Self:
        """Convert a value that was read from the store.

        Raises:
            StoreError: If a known field is missing or has the wrong type.
        """
        _build_validator(cls)
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            # Pydantic's own message quotes the value, which may be the user's data.
            first = error.errors()[0]
            field = first["loc"][0] if first["loc"] else "its value"
            raise StoreError(
                f"A {cls.__name__} record in the store cannot be read: {field}: {first['msg']}."
            ) from None

    def to_stored(self) -> dict[str, Any]:
        """Return the value to write to the store, with any unknown keys."""
        return self.model_dump(mode="json")

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed, and with any unknown keys."""
        return self.model_copy(update=changes)

    @classmethod
    def read(cls, store: Store, key: Key) -> Self | None:
        """Return the record at this key, or None if there is none."""
        value = store.read(key)
        return None if value is None else cls.from_stored(value)

    @classmethod
    def scan(cls, store: Store, partition: str) -> Iterator[tuple[str, Self]]:
        """Yield a partition's records with their names, in order of name."""
        for name, record in store.scan(partition):
            yield name, cls.from_stored(record.value)

    @classmethod
    def update(
        cls, store: Store, key: Key, change: Callable[[Self | None], Self | None], ttl: float
    ) -> Self | None:
        """Replace the record with `change(record)`, atomically, and return the new record.

        Args:
            store: The store that holds the record.
            key: The record's partition and name.
            change: Takes the record, or None if there is none, and returns the new record, or None
                to delete it. It may be called several times. It should use `replace`, since a
                newly built record has lost the unknown keys.
            ttl: The seconds until the record expires. An unchanged record is not written.
        """
        _build_validator(cls)

        def change_value(value: Any) -> Any:
            old = None if value is None else cls.from_stored(value)
            new = change(old)
            if new is None:
                return None
            return value if new is old else new.to_stored()

        new_value = store.update(key, change_value, ttl)
        return None if new_value is None else cls.from_stored(new_value)


@once_per_process
def _build_validator(model: type[StoredModel]) -> None:
    """Build a deferred model under a lock, since several jobs may first use it at the same time."""
    model.model_rebuild()
