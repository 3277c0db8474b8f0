"""The test app with a job that has a secret, and a way to fail jobs without a worker."""

from pydantic import SecretStr

from sqsjobs import Job
from sqsjobs._util import clock
from tests.support.app import Scripted

MARKUP = "<img src=x onerror=alert(1)>\"'</pre>&amp;{{ 7*7 }}"


class Charge(Job):
    token: SecretStr
    note: str = ""

    def handle(self):
        raise ConnectionError(f"no answer about {self.note}")


def add_failed_job(
    site, id, type="ValueError", text="it broke", queue="default", ago=0, **envelope
):
    """Put a failed job on a dead-letter queue, as a worker would."""
    failure = {"type": type, "text": text, "traceback": f"Traceback: {text}", "attempts": 1}
    failure |= {"at": clock.now() - ago, "queue": queue}
    job = {"id": id, "job": f"{Scripted.__module__}.Scripted", "data": {"key": id}}
    site.sqs.send(job | envelope | {"failure": failure}, f"{queue}-failed")
