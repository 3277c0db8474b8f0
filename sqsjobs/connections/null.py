"""The `null` connection: jobs are checked, encoded and thrown away."""

from collections.abc import Sequence

from sqsjobs.connections.base import Refusals, SendEntry, SendOnly


class NullConnection(SendOnly):
    """Accepts every message and keeps none."""

    def send(self, queue: str, entries: Sequence[SendEntry]) -> Refusals:
        return {}
