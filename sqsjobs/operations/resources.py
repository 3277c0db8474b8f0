"""What integrations need `provision` to create, beside the queues, the store and the bucket."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Resource:
    """Something that `provision` creates.

    Attributes:
        kind: The word that `provision` prints before the name, such as "table".
        name: Its name, which must hold no secret.
        is_needed: Says whether the present settings call for it.
        create: Creates it if it is missing, and returns whether it was.
    """

    kind: str
    name: str
    is_needed: Callable[[], bool]
    create: Callable[[], bool]


_resources: dict[str, Resource] = {}


def register(resource: Resource) -> None:
    """Add a resource while the app is being imported. It replaces any of the same name."""
    _resources[resource.name] = resource


def needed() -> list[Resource]:
    """Return the resources that the present settings call for."""
    return [resource for resource in _resources.values() if resource.is_needed()]
