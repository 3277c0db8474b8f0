"""Attaching the built-in features to the core. `import sqsjobs` does this.

Each feature is imported only when a job needs it, which keeps a Lambda cold start short.
"""

import os
import sys
from functools import cache
from importlib.util import find_spec

from sqsjobs import connections
from sqsjobs.connections.base import Connection
from sqsjobs.core import extensions
from sqsjobs.core.definition import discovery
from sqsjobs.core.dispatch import transactions
from sqsjobs.core.extensions import Extension


def register() -> None:
    """Register the extensions (the outermost first), the `sync` connection and Django's loader."""
    extensions.register("trace", _tracing, lambda options: _app_uses_opentelemetry())
    extensions.register("batch", _batch_members)
    extensions.register("chain", _chain_steps)
    extensions.register("once", _run_once)
    extensions.register("unique", _unique, lambda options: options.unique_for)
    extensions.register("debounce", _debounce, lambda options: options.debounce)
    extensions.register("overlap", _overlap_cleanup)
    connections.register("sync", _inline_connection)
    discovery.framework_loaders.append(_load_django_project)
    transactions.framework_set_ups.append(_wait_for_django_commits)


def _app_uses_opentelemetry() -> bool:
    # Tracing has no set-up call of its own: the app turns it on by importing the SDK.
    return "opentelemetry.sdk.trace" in sys.modules


def _tracing() -> Extension:
    from sqsjobs.telemetry.tracing import Tracing

    return Tracing()


def _batch_members() -> Extension:
    from sqsjobs.workflows.batches.members import BatchMembers

    return BatchMembers()


def _chain_steps() -> Extension:
    from sqsjobs.workflows.chains import ChainSteps

    return ChainSteps()


def _run_once() -> Extension:
    from sqsjobs.core.execute.run_once import RunOnce

    return RunOnce()


def _unique() -> Extension:
    from sqsjobs.workflows.unique import Unique

    return Unique()


def _debounce() -> Extension:
    from sqsjobs.workflows.debounce import Debounce

    return Debounce()


def _overlap_cleanup() -> Extension:
    from sqsjobs.middleware.overlapping import OverlapCleanup

    return OverlapCleanup()


def _inline_connection() -> Connection:
    from sqsjobs.core.execute.inline import InlineConnection

    return InlineConnection()


def _load_django_project() -> None:
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        from sqsjobs.contrib.django.discovery import load

        load()


def _wait_for_django_commits() -> None:
    # Our Django app does this too. A project that has not installed the app must still not send a
    # job before its commit.
    if os.environ.get("DJANGO_SETTINGS_MODULE") and _has_django():
        from sqsjobs.contrib.django import set_up

        set_up.register()


@cache
def _has_django() -> bool:
    return find_spec("django") is not None
