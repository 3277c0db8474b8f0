"""The `null` connection: jobs are checked, encoded and thrown away."""

from collections.abc import Sequence

from sqsjobs.connections.base import Outgoing, Refusals, SendOnly


class NullConnection(SendOnly):
    def send(self, queue: str, entries: Sequence[Outgoing]) -> Refusals:
        return {}
