"""Lets a model's field have a clearer name in the code than it has in a stored format."""

from pydantic import ConfigDict


def stored_names(**names: str) -> ConfigDict:
    """Return the `model_config` that reads and writes each of these fields under the given name.

    Example:
        class Lock(StoredModel):
            model_config = stored_names(owner_id="by")
            owner_id: str
    """
    return ConfigDict(
        alias_generator=lambda field: names.get(field, field),
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=False,
    )
