"""The local AWS of `sqsjobs dev`: how to reach it, and what the app needs on it."""

import os
from collections.abc import Sequence

import click

from sqsjobs import settings
from sqsjobs.contrib.outbox import relay
from sqsjobs.operations import known_queues
from sqsjobs.operations.queues import provision

# A second terminal has .env too, but not this one's variables. Keys are not written to disk.
_PASSED_ON = "SQSJOBS_APP", "SQSJOBS_QUEUE", "SQSJOBS_PREFIX", "SQSJOBS_BUCKET"


def environment(url: str) -> dict[str, str]:
    from sqsjobs.testing.aws import DUMMY_ENVIRONMENT

    # Each that names a server is stated, so that none comes from a .env that points at production.
    return {
        **DUMMY_ENVIRONMENT,
        "AWS_ENDPOINT_URL": url,
        "SQSJOBS_ENDPOINT_URL": url,
        "SQSJOBS_CONNECTION": "sqs",
        "SQSJOBS_STORE": "sqsjobs",
        **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
    }


def provision_moto(url: str, chosen: Sequence[str]) -> tuple[str, ...]:
    """Create what the app, as it is now, needs. Returns the queues to work on."""
    current = settings.current()
    if current.endpoint_url != url or current.connection != "sqs" or "://" in current.store:
        raise click.ClickException(
            "The app sets its own connection, store or endpoint as it is imported, so its jobs "
            "would not come here. Set those in .env, or use: sqsjobs work --reload"
        )
    relay.sends_rows_without_endpoint = False  # They may be real jobs in a shared database.
    list(provision(list(dict.fromkeys([*chosen, *known_queues.named()]))))
    return tuple(chosen or known_queues.named())
