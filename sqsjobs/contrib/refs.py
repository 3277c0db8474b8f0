"""`Ref[Model]`: a field that holds a database row, of which only the key is sent.

pydantic calls the field's validator in five situations, which it tells apart by the notes in the
validation context (see `core/message/codec.py`):

- The app builds a job. The value is a row already.
- Someone types a job's fields as JSON. There are no notes, and the row is loaded.
- A dispatch reads its own payload back, to check it. The notes hold the rows that were just
  serialized, so no query is needed.
- A failed job is shown. The notes say `keep_keys`, and the database is left alone.
- A worker builds the job. The notes are empty at first, and collect the rows as they are loaded.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema, to_json

from sqsjobs.contrib.model_loading import ModelLoader, OwnRowMissing
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import DefinitionError, ModelMissing

Model = TypeVar("Model")

KEYS_PER_QUERY = 250


class _RowId(NamedTuple):
    """Identifies a row in the notes. The key is JSON text, because a list cannot be hashed."""

    model: type
    key: bytes


class _RefField:
    """The serializer and the validator of one `Ref[Model]`."""

    def __init__(self, loader: ModelLoader) -> None:
        self._loader = loader
        self._model = loader.model

    def serialize(self, row: Any, info: core_schema.SerializationInfo) -> Any:
        if not isinstance(row, self._model):
            # This error tells pydantic to try the next member, if the field is a union.
            raise PydanticSerializationUnexpectedValue(f"It is no {self._model.__name__}.")
        key = self._loader.key_of(row)
        notes = _notes(info)
        if notes is not None:
            serialized = notes.setdefault("serialized", {})
            serialized.setdefault(self._row_id(key), []).append(row)
        return key

    def validate(self, value: Any, info: core_schema.ValidationInfo) -> Any:
        if isinstance(value, self._model):
            return value
        notes = _notes(info)
        if notes is None:
            return self._load_typed_key(value, info)
        if notes.get("keep_keys"):
            # A value that is not a key may belong to another member of a union, such as a secret.
            self._loader.check_key(value)
            return value
        if "serialized" in notes:
            return self._find_serialized(value, notes["serialized"], info.field_name)

        loaded = notes.setdefault("loaded", {})
        seen_fields = notes.setdefault("seen_fields", set())
        if info.field_name and (self._model, info.field_name) not in seen_fields:
            seen_fields.add((self._model, info.field_name))
            loaded.update(self._load_whole_list(info.field_name, value))
        row_id = self._row_id(value)
        if row_id not in loaded:
            loaded[row_id] = self._load_one(value)
        return loaded[row_id]

    def _load_typed_key(self, key: Any, info: core_schema.ValidationInfo) -> Any:
        if info.mode == "python":
            raise ValueError(f"Give it a {self._model.__name__}, not {type(key).__name__}")
        try:
            return self._load_one(key)
        except ModelMissing as error:
            raise ValueError(str(error).rstrip(".")) from None

    def _find_serialized(
        self, key: Any, serialized: dict[_RowId, list[Any]], field: str | None
    ) -> Any:
        rows = serialized.get(self._row_id(key))
        if not rows:
            # After a ValueError, pydantic would go on to the union's next member.
            raise TypeError(
                f"{field} could come back as a {self._model.__name__}, since only a key "
                "travels. Give each model a field of its own."
            )
        # Several objects may stand for one row. They come back in the order that they went in.
        row = rows.pop(0)
        rows.append(row)
        return row

    def _load_one(self, key: Any) -> Any:
        found = self._loader.load([key])
        if not found:
            raise OwnRowMissing(f"The {self._model.__name__} that the job names does not exist.")
        return found[0]

    def _load_whole_list(self, field: str, first_key: Any) -> dict[_RowId, Any]:
        """If the field is a list, load all its rows now, and not with a query for each item."""
        delivery = current_delivery.get(None)
        payload = delivery.payload if delivery else None
        items = (payload or {}).get(field)
        if not isinstance(items, list) or items[:1] != [first_key]:
            return {}
        keys = [item for item in items if type(item) is type(first_key)]
        loaded = {}
        for start in range(0, len(keys), KEYS_PER_QUERY):
            try:
                for row in self._loader.load(keys[start : start + KEYS_PER_QUERY]):
                    loaded[self._row_id(self._loader.key_of(row))] = row
            except ValueError:
                continue  # Some items are not this model's keys, so each will be loaded alone.
        return loaded

    def _row_id(self, key: Any) -> _RowId:
        return _RowId(self._model, to_json(key))


class _SentAsKey:
    """The annotation that gives a model's field the serializer and validator of `_RefField`."""

    def __get_pydantic_core_schema__(self, model: Any, handler: object) -> core_schema.CoreSchema:
        field = _RefField(_loader_for(model))
        return core_schema.with_info_plain_validator_function(
            field.validate,
            json_schema_input_schema=core_schema.any_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                field.serialize, info_arg=True, return_schema=core_schema.any_schema()
            ),
        )


Ref: TypeAlias = Annotated[Model, _SentAsKey()]
"""A job's field that holds a row of a Django or SQLAlchemy model.

Only the primary key is sent, and the row is loaded afresh for each run. To a type checker,
`Ref[Order]` is `Order`. It may be optional, or inside a list, a dict or a nested model.

Raises:
    DefinitionError: The type in the brackets is not a model of either library.
    PayloadError: At dispatch, the row is not saved, or would come back as another model.
    ModelMissing: On the worker, the row no longer exists. The job fails at once, or is skipped if
        its class sets `delete_when_missing_models`.

Example:
    class SendReceipt(Job):
        order: Ref[Order]

    SendReceipt(order=order).dispatch()
"""


def _loader_for(model: Any) -> ModelLoader:
    # The model is recognised by its documented attributes, since the app may have only one of the
    # two libraries installed.
    if hasattr(model, "_meta") and hasattr(model, "_base_manager"):
        from sqsjobs.contrib.django.refs import DjangoLoader

        return DjangoLoader(model)
    if hasattr(model, "__mapper__"):
        from sqsjobs.contrib.sqlalchemy.refs import SqlAlchemyLoader

        return SqlAlchemyLoader(model)
    raise DefinitionError(f"Ref takes a Django or SQLAlchemy model, and {model!r} is neither.")


def _notes(info: Any) -> dict[str, Any] | None:
    return info.context.get("sqsjobs") if isinstance(info.context, dict) else None
