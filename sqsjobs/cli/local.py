"""The moto server that `sqsjobs dev` runs: how to reach it, and what to create on it."""

import os
from collections.abc import Sequence

import click

from sqsjobs import settings
from sqsjobs.contrib.outbox import relay
from sqsjobs.operations import known_queues
from sqsjobs.operations.queues import provision

# A second terminal reads the same .env but lacks this terminal's variables, so these are passed on
# to it in a file. SQSJOBS_KEYS is left out, so that keys are never written to disk.
_PASSED_ON = "SQSJOBS_APP", "SQSJOBS_QUEUE", "SQSJOBS_PREFIX", "SQSJOBS_BUCKET"


def environment(url: str) -> dict[str, str]:
    """Return the environment variables that make a process use the moto server at this URL."""
    from sqsjobs.testing.aws import DUMMY_ENVIRONMENT

    # Every setting that names a server is set here, because .env may point at production.
    return {
        **DUMMY_ENVIRONMENT,
        "AWS_ENDPOINT_URL": url,
        "SQSJOBS_ENDPOINT_URL": url,
        "SQSJOBS_CONNECTION": "sqs",
        "SQSJOBS_STORE": "sqsjobs",
        **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
    }


def provision_moto(url: str, chosen: Sequence[str]) -> tuple[str, ...]:
    """Create the queues, store and bucket that the app needs now.

    Args:
        url: The moto server's URL.
        chosen: The queues that `--queue` named, if any.

    Returns:
        The queues for the worker to read.

    Raises:
        click.ClickException: The app's own settings send its jobs somewhere else.
    """
    current = settings.current()
    if current.endpoint_url != url or current.connection != "sqs" or "://" in current.store:
        raise click.ClickException(
            "The app sets its own connection, store or endpoint as it is imported, so its jobs "
            "would not come here. Set those in .env, or use: sqsjobs work --reload"
        )
    relay.sends_rows_without_endpoint = False  # They may be real jobs in a shared database.
    list(provision(list(dict.fromkeys([*chosen, *known_queues.named()]))))
    return tuple(chosen or known_queues.named())
