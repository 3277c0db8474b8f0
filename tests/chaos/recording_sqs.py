"""The SQS stand-in, which here also writes to the ledger each fault that can double a message."""

import asyncio
import json

from tests.support import sqs_sim
from tests.support.ledger import note
from tests.support.standin import StandIn


class RecordingStandIn(StandIn):
    """Starts this module as the stand-in's process."""

    module = "tests.chaos.recording_sqs"


class RecordingSqs(sqs_sim.Sqs):
    # The stand-in does not yield between storing messages and deciding the fate of its reply.
    # So whenever it picks a fault, `_stored_keys` belongs to the call that the fault is for.

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._stored_keys = []

    async def call(self, action, body):
        self._stored_keys = []
        reply = await super().call(action, body)
        if not action.startswith("SendMessage"):  # A long poll may have outlasted other calls.
            self._stored_keys = []
        return reply

    def send(self, queue, request):
        self._stored_keys.append(json.loads(request["MessageBody"])["data"]["key"])
        return super().send(queue, request)

    def happens(self, rate):
        does_happen = super().happens(rate)
        if does_happen and rate == "duplicate_rate":
            note("stored twice", self._stored_keys[-1])
        elif does_happen and rate == "lost_reply_rate":
            for key in self._stored_keys:
                note("reply lost", key)
        return does_happen


if __name__ == "__main__":
    sqs_sim.Sqs = RecordingSqs
    asyncio.run(sqs_sim.main())
