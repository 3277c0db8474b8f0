"""An app that logs, and sends errors to Sentry. Only other processes import it."""

import logging
import os
import time

import sentry_sdk
from pydantic import SecretStr
from sentry_sdk.integrations.logging import LoggingIntegration

from sqsjobs import Job

if "SENTRY_DSN" in os.environ:
    sentry_sdk.init(integrations=[LoggingIntegration(event_level=logging.ERROR)])

log = logging.getLogger("shop")


class Talk(Job):
    word: str

    def handle(self):
        time.sleep(0.1)  # This lets other jobs start, so that several log at the same time.
        log.warning("Saying %s", self.word)
        log.warning("With an id of its own", extra={"job_id": "theirs"})


class TalkAsync(Talk):
    async def handle(self):
        log.warning("Saying %s", self.word)


class Charge(Job):
    token: SecretStr
    way: str

    tries = 2
    backoff = 0
    timeout = 1

    def handle(self):
        match self.way:
            case "fail":
                self.fail("gave up")
            case "hang":
                time.sleep(30)
        raise ConnectionError("the bank did not answer")

    def failed(self, error):
        if self.way == "fail":
            raise LookupError("nobody to tell")
