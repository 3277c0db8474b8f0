"""`Ref[Model]`: a field whose row travels as its key, and is reloaded when the job runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema, to_json

from sqsjobs.core.execute.control_flow import Fail, SkipRun
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import DefinitionError, ModelMissing

if TYPE_CHECKING:
    from sqsjobs.core.execute.delivery import Delivery

Model = TypeVar("Model")

KEYS_PER_QUERY = 250


class Rows(ABC):
    """One model's rows. A key is JSON: the primary key, or a list if that has several parts."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def key_of(self, row: Any) -> Any:
        """Raises ValueError if no key would bring this row back."""

    @abstractmethod
    def check_key(self, key: Any) -> None:
        """Raises ValueError for what is not a key. It makes no query."""

    @abstractmethod
    def load(self, keys: Sequence[Any]) -> list[Any]:
        """Those that exist, in any order. Raises ValueError for what is not a key."""


class _Gone(ModelMissing):
    """A row of the job that is being built, as opposed to that of a job which it runs."""


class _Reference:
    def __init__(self, rows: Rows) -> None:
        self._rows, self._model = rows, rows.model

    def dump(self, row: Any, info: core_schema.SerializationInfo) -> Any:
        if not isinstance(row, self._model):  # another member of a union may take it
            raise PydanticSerializationUnexpectedValue(f"It is no {self._model.__name__}.")
        key = self._rows.key_of(row)
        if (notes := _notes(info)) is not None:
            notes.setdefault("dumped", {}).setdefault(self._name(key), []).append(row)
        return key

    def validate(self, value: Any, info: core_schema.ValidationInfo) -> Any:
        if isinstance(value, self._model):
            return value
        notes = _notes(info)
        if notes is None:
            if info.mode == "python":
                raise ValueError(f"Give it a {self._model.__name__}, not {type(value).__name__}")
            try:  # a key that someone typed
                return self._reload(value, {}, None)
            except ModelMissing as error:
                raise ValueError(str(error).rstrip(".")) from None
        if notes.get("keep_keys"):  # A failed job is being shown, which needs no database.
            self._rows.check_key(value)  # Another member of a union may take it, as a secret.
            return value
        if "dumped" not in notes:
            return self._reload(value, notes.setdefault("loaded", {}), info.field_name)
        if not (rows := notes["dumped"].get(self._name(value))):
            # Not a ValueError, or pydantic would go on to the union's next member.
            raise TypeError(
                f"{info.field_name} could come back as a {self._model.__name__}, since only a key "
                "travels. Give each model a field of its own."
            )
        rows.append(rows.pop(0))  # two objects may stand for one row
        return rows[-1]

    def _reload(self, key: Any, loaded: dict[object, Any], field: str | None) -> Any:
        if field and (self._model, field) not in loaded:
            loaded[self._model, field] = None
            loaded.update(self._whole_list(field, key))
        if (name := self._name(key)) not in loaded:
            if not (found := self._rows.load([key])):
                raise _Gone(f"The {self._model.__name__} that the job names does not exist.")
            loaded[name] = found[0]
        return loaded[name]

    def _whole_list(self, field: str, first: Any) -> Iterator[tuple[object, Any]]:
        """pydantic asks for one item at a time, which would be a query for each."""
        running = current_delivery.get(None)
        keys = ((running and running.payload) or {}).get(field)
        if isinstance(keys, list) and keys[:1] == [first]:
            keys = [key for key in keys if type(key) is type(first)]
            for start in range(0, len(keys), KEYS_PER_QUERY):
                with suppress(ValueError):  # not all of them are ours, so each is asked for alone
                    rows = self._rows.load(keys[start : start + KEYS_PER_QUERY])
                    yield from ((self._name(self._rows.key_of(row)), row) for row in rows)

    def _name(self, key: Any) -> object:
        return self._model, to_json(key)


class _ByKey:
    def __get_pydantic_core_schema__(self, model: Any, handler: object) -> core_schema.CoreSchema:
        reference = _Reference(_rows_of(model))
        return core_schema.with_info_plain_validator_function(
            reference.validate,
            json_schema_input_schema=core_schema.any_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                reference.dump, info_arg=True, return_schema=core_schema.any_schema()
            ),
        )


Ref: TypeAlias = Annotated[Model, _ByKey()]


@contextmanager
def ending_if_missing(delivery: Delivery) -> Iterator[None]:
    """No retry would bring a deleted row back."""
    try:
        yield
    except _Gone as gone:
        if delivery.options.delete_when_missing_models:
            raise SkipRun("missing_model") from None
        raise Fail(ModelMissing(str(gone))) from None


def _rows_of(model: Any) -> Rows:
    if hasattr(model, "_meta") and hasattr(model, "_base_manager"):
        path = "sqsjobs.contrib.django.rows:DjangoRows"
    elif hasattr(model, "__mapper__"):
        path = "sqsjobs.contrib.sqlalchemy.rows:MappedRows"
    else:
        raise DefinitionError(f"Ref takes a Django or SQLAlchemy model, and {model!r} is neither.")
    rows: Rows = resolve_name(path)(model)
    return rows


def _notes(info: Any) -> dict[str, Any] | None:
    return info.context.get("sqsjobs") if isinstance(info.context, dict) else None
